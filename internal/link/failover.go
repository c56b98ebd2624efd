package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

const (
	// recoverLimit is how long a failover waits for a partition that has no leader, or too few replicas, before it
	// lets the others take writes.
	recoverLimit = 10 * time.Second
	maxTornNames = 10_000
)

func (r *run) failover(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	switch pair := r.link().Pair; {
	case pair.Role == metadata.Primary:
		report = noted("This cluster is the primary already.")
	case pair.Role == metadata.FailingOver || pair.Role == metadata.Recovering:
		if report = noted("A failover was under way."); command.DryRun {
			return report, nil
		}
	case !pair.Role.Follows():
		return report, errRole(pair, "A failover is sent to the standby")
	case !command.Force && r.isPrimaryAlive(ctx):
		return report, protocol.Errorf(kerr.PolicyViolation,
			"The primary answers, and a switchover would lose nothing. To fail over all the same, add --force.")
	case command.DryRun:
		return r.previewFailover(ctx), nil
	default:
		if err := r.begin(ctx, pair, controller.PairStep{To: metadata.FailingOver}); err != nil {
			return report, err
		}
		report = noted("This cluster is now the primary. Restart the transactional producers, which are fenced. " +
			"When the other cluster is back, send it klamm link failback.")
	}
	pair, err := r.awaitRole(ctx, metadata.Primary)
	if err != nil {
		return report, err
	}
	topics := pairedTopics(r.image())
	all := r.standingsOf(ctx, r.image(), topics)
	for _, t := range topics {
		report.Ends = append(report.Ends, endsOf(t, t.Forks, all)...)
	}
	if report.Torn = pair.Torn; pair.Failure != "" {
		report.Notes = append(report.Notes, "Note that "+pair.Failure+".")
	}
	return report, nil
}

func (r *run) isPrimaryAlive(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	peer, err := r.greet(ctx)
	return err == nil && takesReads(peer.Link.Pair.Role)
}

func (r *run) previewFailover(ctx context.Context) admin.LinkReport {
	report, image := noted("A failover would make this cluster the primary, with the copies as they are. Nothing was changed."), r.image()
	topics := pairedTopics(image)
	all := r.standingsOf(ctx, image, topics)
	for _, t := range topics {
		report.Ends = append(report.Ends, endsOf(t, all.forksOf(t).Forks, all)...)
	}
	_, report.Torn, _ = r.planTransactions(ctx, topics) // a broker that fails leaves a gap in Ends
	return report
}

func (all standings) forksOf(t *metadata.Topic) controller.TopicForks {
	forks := controller.TopicForks{TopicID: t.ID}
	for index := range t.NumPartitions() {
		fork := metadata.UnknownFork
		if s, ok := all[protocol.PartitionID{TopicID: t.ID, Partition: index}]; ok {
			fork = s.Committed
		}
		forks.Forks = append(forks.Forks, fork)
	}
	return forks
}

func endsOf(t *metadata.Topic, forks []metadata.Fork, all standings) (ends []admin.OffsetRange) {
	for i, fork := range forks {
		start := min(all[protocol.PartitionID{TopicID: t.ID, Partition: int32(i)}].Start, fork.Offset)
		ends = append(ends, admin.OffsetRange{Topic: t.Name, Partition: int32(i), Start: start, End: fork.Offset})
	}
	return ends
}

// failOver stores where the copies end, now that nothing is added to them.
func (r *run) failOver(ctx context.Context, pair *metadata.Pair) error {
	topics := pairedTopics(r.image())
	all, _ := r.awaitStandings(ctx, recoverLimit, topics, isSettled)
	step := controller.PairStep{To: metadata.Recovering}
	for _, t := range topics {
		step.Forks = append(step.Forks, all.forksOf(t))
	}
	_, torn, err := r.planTransactions(ctx, topics)
	if err != nil && time.Since(time.UnixMilli(pair.SinceMs)) > recoverLimit { // a damaged log must not hold up all the others
		torn, err = append(torn, fmt.Sprintf("and any whose records cannot be read (%v)", err)), nil
	}
	if err = cmp.Or(err, r.syncCopies(ctx)); err != nil {
		return err
	}
	if step.Torn = torn; len(torn) > maxTornNames {
		step.Torn = append(torn[:maxTornNames], fmt.Sprintf("and %d more", len(torn)-maxTornNames))
	}
	return r.step(ctx, pair, step)
}

// recover ends every open transaction, and only then has the coordinators forget how. Each part may be done again.
func (r *run) recover(ctx context.Context, pair *metadata.Pair) error {
	for deadline := time.Now().Add(recoverLimit); ; flow.Pause(ctx, minRetryPause) {
		isLast := time.Now().After(deadline)
		err := r.recoverOnce(ctx, isLast)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			return r.step(ctx, pair, controller.PairStep{To: metadata.Primary})
		}
		if isLast {
			return r.step(ctx, pair, controller.PairStep{To: metadata.Primary, Failure: "the failover could not repair every partition: " + err.Error()})
		}
	}
}

// recoverOnce stops at the first failure, unless it is the last try.
func (r *run) recoverOnce(ctx context.Context, isLast bool) (failure error) {
	topics := pairedTopics(r.image())
	// A leader that is replaced meanwhile may have been passed over, or may take its repairs with it.
	var first standings
	settle := func() error {
		all, err := r.awaitStandings(ctx, settleWait, topics, isSettled)
		if first == nil {
			first = all
		}
		return cmp.Or(err, all.check(topics, func(id protocol.PartitionID, s replica.Standing) error {
			if s.LeaderEpoch != first[id].LeaderEpoch {
				return errors.New("its leader has changed")
			}
			return nil
		}))
	}
	for _, part := range []func() error{
		settle,
		func() error { return r.endTransactions(ctx, topics) },
		settle,
		func() error {
			ctx, cancel := context.WithTimeout(ctx, workTimeout) // what takes longer is done while the others serve
			defer cancel()
			return r.amendCoordinators(ctx)
		},
		func() error { return r.syncCopies(ctx) },
		settle,
	} {
		if failure = cmp.Or(failure, part()); failure != nil && !isLast {
			break
		}
	}
	return failure
}
