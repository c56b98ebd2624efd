package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Asker is the operator that a command is from.
type Asker struct{ Listener, Principal string }

// ServeCommand answers an operator's request.
func (l *Links) ServeCommand(ctx context.Context, from Asker, private *wire.Private) *wire.Private {
	return answer(private, func(command admin.LinkCommand) (any, error) {
		if private.APIKey == admin.ChangeLinksKey && !command.DryRun && command.Offset == 0 {
			l.Logger.Info("an operator commands a link", "principal", from.Principal, "link", command.Name, "command", command.Verb)
		}
		switch {
		case command.Verb == admin.LinkStatus:
			return l.status(ctx, command.Name)
		case private.APIKey != admin.ChangeLinksKey:
			return nil, protocol.Errorf(kerr.InvalidRequest, "This request only describes links.")
		case command.Verb == admin.LinkCreate:
			return l.create(ctx, from.Listener, command)
		}
		r, err := l.runOf(ctx, command.Name)
		if err != nil {
			return nil, err
		}
		return r.obey(ctx, command)
	})
}

func (r *run) obey(ctx context.Context, command admin.LinkCommand) (admin.LinkReport, error) {
	verbs := map[string]func(context.Context, admin.LinkCommand) (admin.LinkReport, error){
		admin.LinkAlter: r.alter, admin.LinkPause: r.pauseLink, admin.LinkResume: r.resume, admin.LinkVerify: r.verify, admin.LinkDelete: r.delete,
	}
	kind := "topic link"
	if r.started.Pair == nil {
		verbs[admin.LinkPromote] = r.promote
	} else {
		kind = "standby link"
		verbs[admin.LinkSwitchover], verbs[admin.LinkFailover], verbs[admin.LinkFailback] = r.switchover, r.failover, r.failback
		verbs[admin.LinkReadSalvage], verbs[admin.LinkDeleteSalvage] = r.useSalvage, r.useSalvage
	}
	if verbs[command.Verb] == nil {
		return admin.LinkReport{}, protocol.Errorf(kerr.InvalidRequest, "Link '%s' is a %s, which has no %s.", command.Name, kind, command.Verb)
	}
	for {
		if report, err := verbs[command.Verb](ctx, command); !errors.Is(err, errOutdated) {
			return report, err
		}
	}
}

// errOutdated has a command judged afresh.
var errOutdated = errors.New("the pair has changed since the command looked at it")

// begin takes a command's first step. While the command asked the peer, the cluster may have got another role or, as a
// standby that follows its primary, another generation.
func (r *run) begin(ctx context.Context, pair *metadata.Pair, step controller.PairStep) error {
	err := r.step(ctx, pair, step)
	if errors.Is(err, kerr.InvalidUpdateVersion) && r.awaitFor(ctx, settleWait, func(image *metadata.Image) bool {
		now := r.linkIn(image).Pair
		return now.Role != pair.Role || now.Generation != pair.Generation || now.Attempt != pair.Attempt
	}) {
		return errOutdated
	}
	return err
}

func noted(format string, args ...any) admin.LinkReport {
	return admin.LinkReport{Notes: []string{fmt.Sprintf(format, args...)}}
}

func errNoLink(image *metadata.Image, name string) error {
	var names []string
	for _, link := range image.Links() {
		names = append(names, link.Name)
	}
	return protocol.Errorf(kerr.ResourceNotFound, "%v", admin.NotFound("link", name, names))
}

func errRole(pair *metadata.Pair, rule string) error {
	return protocol.Errorf(kerr.PolicyViolation, "%s, and this cluster is %s.", rule, pair.Role)
}

// roleWait is how long a command waits for the steps that it has begun. They go on without it.
const roleWait = 2 * time.Minute

func (r *run) awaitRole(ctx context.Context, roles ...metadata.Role) (pair *metadata.Pair, err error) {
	if r.awaitFor(ctx, roleWait, func(image *metadata.Image) bool {
		pair = r.linkIn(image).Pair
		return slices.Contains(roles, pair.Role)
	}) {
		_, _ = standingsTask.askAll(ctx, r.Links, r.image(), nil) // so that every broker has the role too
		return pair, nil
	}
	return pair, protocol.Errorf(kerr.RequestTimedOut, "The cluster is still %s, and goes on trying. klamm link status says why.", pair.Role)
}

func (r *run) pauseLink(ctx context.Context, _ admin.LinkCommand) (admin.LinkReport, error) {
	if pair := r.link().Pair; pair != nil && pair.Role != metadata.Standby {
		return admin.LinkReport{}, errRole(pair, "A standby link is paused at the standby")
	}
	_, err := r.change(ctx, controller.LinkChange{Alter: &controller.LinkAlteration{Paused: new(true)}})
	return noted("Paused link %s.", r.started.Name), err
}

// chosen returns the link's mirrors that a command's --topics matches, by their names here.
func (r *run) chosen(command admin.LinkCommand) ([]*metadata.Topic, error) {
	mirrors := r.mirrors(r.image())
	if command.Topics == nil {
		return mirrors, nil
	}
	matches, err := matcher(*command.Topics)
	if err != nil {
		return nil, err
	}
	if mirrors = slices.DeleteFunc(mirrors, func(t *metadata.Topic) bool { return !matches(t.Name) }); len(mirrors) == 0 {
		return nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "No topic that link '%s' is copying has a name here that matches %q.", command.Name, *command.Topics)
	}
	return mirrors, nil
}

func (r *run) delete(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	switch pair := r.link().Pair; {
	case pair == nil && command.Force:
		// Paused, it makes no new mirror in between.
		if _, err := r.pauseLink(ctx, command); err != nil {
			return report, err
		}
		if report, err = r.promote(ctx, command); err != nil {
			return report, err
		}
	case pair != nil && pair.Role.IsSuperseded() && !command.Force:
		return report, protocol.Errorf(kerr.PolicyViolation, "Without the link this cluster would take writes beside the primary. Fail back, or add --force.")
	}
	_, err = r.change(ctx, controller.LinkChange{Delete: true})
	report.Notes = append(report.Notes, fmt.Sprintf("Deleted link %s.", command.Name))
	return report, err
}
