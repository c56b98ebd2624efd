package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/txn"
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
		if err := r.step(ctx, pair, controller.PairStep{To: metadata.FailingOver}); err != nil {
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
			_, err := amendTask.askAll(ctx, r.Links, r.image(), nothing{})
			return err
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

// transactionsFound is what one broker's partitions hold of transactions.
type transactionsFound struct {
	Outcomes []txn.Outcome `cbor:"1,keyasint,omitempty"`
	Open     []ending      `cbor:"2,keyasint,omitempty"`
}

// ending is an open transaction and the marker that is to end it. It is found as an abort in the producer's epoch.
type ending struct {
	ID               protocol.PartitionID `cbor:"1,keyasint"`
	FirstOffset      int64                `cbor:"2,keyasint"`
	ProducerID       int64                `cbor:"3,keyasint"`
	Epoch            int16                `cbor:"4,keyasint"`
	CoordinatorEpoch int32                `cbor:"5,keyasint"`
	Commit           bool                 `cbor:"6,keyasint"`
}

func (w worker) transactions(topics []protocol.UUID) (found transactionsFound, err error) {
	for _, p := range w.led(topics...) {
		for _, producer := range p.Log().OpenTransactions() {
			found.Open = append(found.Open, ending{
				ID: p.ID(), FirstOffset: producer.TransactionStart, ProducerID: producer.ID, Epoch: producer.Epoch, CoordinatorEpoch: producer.CoordinatorEpoch,
			})
		}
		if p.Name().Topic == protocol.TransactionTopic {
			m := txn.New(txn.Settings{})
			if _, err := coordinator.Load(w.ctx, p.Log(), m); err != nil {
				return found, fmt.Errorf("%v: %w", p.Name(), err)
			}
			found.Outcomes = append(found.Outcomes, m.Outcomes()...)
		}
	}
	return found, nil
}

// planTransactions decides how each open transaction in the topics ends.
func (r *run) planTransactions(ctx context.Context, topics []*metadata.Topic) (endings []ending, torn []string, err error) {
	image := r.image()
	results, err := transactionsTask.askAll(ctx, r.Links, image, idsOf(topics))
	var outcomes []txn.Outcome
	var open []txn.Open
	for _, found := range results {
		outcomes = append(outcomes, found.Outcomes...)
		for _, o := range found.Open {
			if t := image.TopicByID(o.ID.TopicID); t != nil && (r.started.Pair == nil || !t.Mirror.IsFollowing()) { // its own link ends those
				claim := txn.Claim{ProducerID: o.ProducerID, TopicPartition: protocol.TopicPartition{Topic: t.Name, Partition: o.ID.Partition}}
				open, endings = append(open, txn.Open{Claim: claim, Epoch: o.Epoch}), append(endings, o)
			}
		}
	}
	markers, torn := txn.Settle(outcomes, open)
	for i := range endings {
		endings[i].Epoch, endings[i].Commit = markers[i].ProducerEpoch, markers[i].Commit
	}
	return endings, torn, err
}

func (r *run) endTransactions(ctx context.Context, topics []*metadata.Topic) error {
	endings, _, err := r.planTransactions(ctx, topics)
	if err == nil && len(endings) > 0 {
		_, err = markersTask.askAll(ctx, r.Links, r.image(), endings)
	}
	return err
}

func (w worker) writeMarkers(endings []ending) (nothing, error) {
	var errs []error
	for _, e := range endings {
		if p, err := w.find(e.ID); err == nil && p.IsLeader() {
			marker := batch.Marker{ProducerID: e.ProducerID, ProducerEpoch: e.Epoch, CoordinatorEpoch: e.CoordinatorEpoch, Commit: e.Commit}
			errs = append(errs, p.EndCopiedTransaction(e.FirstOffset, marker))
		}
	}
	return nothing{}, cmp.Or(errs...)
}

// amend rewrites the coordinators' logs that this broker leads, before any coordinator loads them.
func (w worker) amend(nothing) (nothing, error) {
	forkOf := func(partition protocol.TopicPartition) group.Offset {
		if t := w.image.Topic(partition.Topic); t != nil && int(partition.Partition) < len(t.Forks) {
			return group.Offset{Offset: t.Forks[partition.Partition].Offset, LeaderEpoch: t.Forks[partition.Partition].LastEpoch}
		}
		return group.Offset{LeaderEpoch: -1} // none of its records was copied
	}
	var errs []error
	for _, p := range w.led(idsOf(slices.DeleteFunc(pairedTopics(w.image), func(t *metadata.Topic) bool { return !protocol.IsInternalTopic(t.Name) }))...) {
		if p.Name().Topic == protocol.TransactionTopic {
			errs = append(errs, amend(w.ctx, p, txn.New(txn.Settings{}), (*txn.Machine).Forget))
		} else {
			errs = append(errs, amend(w.ctx, p, w.Groups.NewMachine(), func(m *group.Machine, s *coordinator.Step) { m.Rewind(s, forkOf) }))
		}
	}
	return nothing{}, errors.Join(errs...)
}

func amend[M coordinator.Machine](ctx context.Context, p *replica.Partition, machine M, event func(M, *coordinator.Step)) error {
	if _, err := coordinator.Load(ctx, p.Log(), machine); err != nil {
		return fmt.Errorf("%v: %w", p.Name(), err)
	}
	return coordinator.Amend(machine, event, p.AppendRepair)
}
