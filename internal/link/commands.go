package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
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
	return verbs[command.Verb](ctx, command)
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

func (l *Links) status(ctx context.Context, name string) (report admin.LinkReport, err error) {
	image := l.image()
	links := image.Links()
	if name != "" {
		if links = []*metadata.Link{image.Link(name)}; links[0] == nil {
			return report, errNoLink(image, name)
		}
	}
	report.Links = make([]admin.Link, len(links))
	flow.InParallel(parallelism, links, func(i int, link *metadata.Link) {
		report.Links[i] = l.describe(ctx, image, link)
		for j := range report.Links[i].Mirrors {
			if name == "" {
				report.Links[i].Mirrors[j].Partitions = nil
			}
		}
	})
	return report, nil
}

func alterationOf(command admin.LinkCommand) *controller.LinkAlteration {
	return &controller.LinkAlteration{
		Source: command.Source, Client: command.Client, Topics: command.Topics, BytesPerSecond: command.BytesPerSecond, CopiesAccess: command.CopiesAccess,
	}
}

func checkLink(link *metadata.Link) error {
	const minBytesPerSecond = 1 << 10
	_, err := matcher(link.Topics)
	switch {
	case err != nil:
		return err
	case link.Source == "":
		return protocol.Errorf(kerr.InvalidRequest, "A link needs a source.")
	case link.BytesPerSecond != 0 && link.BytesPerSecond < minBytesPerSecond:
		return protocol.Errorf(kerr.InvalidRequest, "A link's bandwidth is 0 for no limit, or at least %d bytes a second.", minBytesPerSecond)
	case link.Pair != nil && (link.Topics != "" || link.Prefix != "" || link.CopiesAccess):
		return protocol.Errorf(kerr.InvalidRequest, "A standby link copies everything under its own name, so it takes no --topics, --prefix or --copy-access.")
	}
	return nil
}

func (l *Links) create(ctx context.Context, listener string, command admin.LinkCommand) (report admin.LinkReport, err error) {
	link := alterationOf(command).Apply(metadata.Link{Name: command.Name, ID: protocol.NewUUID(), Prefix: command.Prefix})
	if command.Standby {
		link.Pair = &metadata.Pair{Role: metadata.Standby}
	}
	if err := checkLink(link); err != nil {
		return report, err
	}
	s := l.newSource(link)
	defer s.close()
	if command.Standby {
		return noted("Created link %s. This cluster is now the standby of %s.", link.Name, link.Source), l.createPair(ctx, listener, s, link)
	}
	if link.SourceID, err = s.identify(ctx); err != nil {
		return report, fmt.Errorf("broker %d cannot use the source: %w", l.NodeID, err)
	}
	_, err = l.changeLink(ctx, controller.LinkChange{Name: link.Name, Create: &controller.NewLink{Link: *link}})
	return noted("Created link %s.", link.Name), err
}

// createPair makes the primary's side first, which harms nothing if the rest fails, and which a second try takes up.
func (l *Links) createPair(ctx context.Context, listener string, s *source, link *metadata.Link) error {
	peer, err := helloQuestion.ask(ctx, s, link, nothing{})
	if err != nil {
		return fmt.Errorf("broker %d cannot use the source, which for a standby must be Klamm: %w", l.NodeID, err)
	}
	own := helloOf(l.image(), listener)
	if left := peer.Link; left != nil && left.Name == link.Name && left.SourceID == own.ClusterID && own.Link == nil && left.Pair.Role == metadata.Primary {
		link.ID = left.ID
	}
	link.SourceID, link.Pair.PeerBrokers = peer.ClusterID, peer.Brokers
	create := &controller.NewLink{Link: *link, PublicID: peer.PublicID, ValidateOnly: true}
	if _, err := l.changeLink(ctx, controller.LinkChange{Name: link.Name, Create: create}); err != nil {
		return err
	}
	reverse := *link
	reverse.Source, reverse.SourceID = strings.Join(own.Addresses, ","), own.ClusterID
	reverse.Pair = &metadata.Pair{Role: metadata.Primary, PeerBrokers: own.Brokers}
	if _, err := joinQuestion.ask(ctx, s, link, reverse); err != nil {
		return fmt.Errorf("the source refuses: %w", err)
	}
	create.ValidateOnly = false
	_, err = l.changeLink(ctx, controller.LinkChange{Name: link.Name, Create: create})
	return err
}

// alter makes sure that new addresses or credentials lead to the same cluster, unless it is forced.
func (r *run) alter(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	alteration := alterationOf(command)
	link := alteration.Apply(*r.link())
	if err := checkLink(link); err != nil {
		return report, err
	}
	if (command.Source != nil || command.Client != nil) && !command.Force {
		s := r.newSource(link)
		defer s.close()
		if link.Pair == nil {
			_, err = s.describe(ctx, link.SourceID, []string{})
		} else {
			_, err = helloQuestion.ask(ctx, s, link, nothing{})
		}
		if err != nil {
			return report, fmt.Errorf("broker %d cannot use the source that way, so nothing was changed; --force skips this check: %w", r.NodeID, err)
		}
	}
	_, err = r.change(ctx, controller.LinkChange{Alter: alteration})
	return noted("Altered link %s.", link.Name), err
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

type acceptRequest struct {
	Link   string          `cbor:"1,keyasint"`
	Topics []protocol.UUID `cbor:"2,keyasint"`
}

type accepted struct {
	Partitions int `cbor:"1,keyasint"`
	// Replaced are the mirrors whose sources have been made again.
	Replaced []protocol.UUID `cbor:"2,keyasint,omitempty"`
}

func (r *run) resume(ctx context.Context, command admin.LinkCommand) (admin.LinkReport, error) {
	report := noted("Resumed link %s.", r.started.Name)
	mirrors, err := r.chosen(command)
	if err != nil {
		return report, err
	}
	if _, err := r.change(ctx, controller.LinkChange{Alter: &controller.LinkAlteration{Paused: new(false)}}); err != nil {
		return report, err
	}
	if !command.AcceptLoss {
		if err := r.checkNoneHalted(ctx, mirrors); err != nil {
			report.Notes = append(report.Notes, err.Error()+".")
		}
		return report, nil
	}
	results, err := acceptLossTask.askAll(ctx, r.Links, r.image(), acceptRequest{r.started.Name, idsOf(mirrors)})
	var all accepted
	for _, result := range results {
		all.Partitions, all.Replaced = all.Partitions+result.Partitions, append(all.Replaced, result.Replaced...)
	}
	if all.Replaced != nil {
		_, dropErr := r.change(ctx, controller.LinkChange{Drop: all.Replaced})
		err = errors.Join(err, dropErr)
	}
	report.Notes = append(report.Notes, fmt.Sprintf("Halted partitions that go on: %d.", all.Partitions))
	return report, err
}

func (w worker) acceptLoss(req acceptRequest) (done accepted, err error) {
	r, err := w.runOf(w.ctx, req.Link)
	if err != nil {
		return done, err
	}
	for _, p := range r.copier.all() {
		switch h, id := p.halted(), p.partition.ID().TopicID; {
		case h == nil || !slices.Contains(req.Topics, id):
		case h.isReplaced:
			done.Partitions, done.Replaced = done.Partitions+1, append(done.Replaced, id)
		case h.goOn != nil:
			done.Partitions, err = done.Partitions+1, errors.Join(err, p.acceptLoss(h))
		}
	}
	return done, err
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

func (r *run) useSalvage(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	image := r.image()
	t := image.Topic(command.Topic)
	if t == nil || t.Salvage == nil {
		var names []string
		for _, t := range controller.SalvageTopics(image) {
			names = append(names, t.Name)
		}
		return report, protocol.Errorf(kerr.UnknownTopicOrPartition, "%v", admin.NotFound("salvage topic", command.Topic, names))
	}
	if command.Verb == admin.LinkDeleteSalvage {
		_, err = r.change(ctx, controller.LinkChange{Drop: []protocol.UUID{t.ID}})
		return noted("Deleted %s.", t.Name), err
	}
	read, err := r.readLog(ctx, protocol.PartitionID{TopicID: t.ID, Partition: command.Partition}, command.Offset)
	return admin.LinkReport{Read: &read}, err
}
