package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/txn"
)

// This file holds how a failover brings the coordinators' logs in line with the copies: groups that are ahead are
// rewound, and transactional producers forgotten. A partition has no coordinator until that is done, however long
// after the failover that is.

// amendments are one broker's. A partition that fails holds up no other.
type amendments struct {
	// Done holds each log's standing, with the end that it has once amended.
	Done    []standing `cbor:"1,keyasint,omitempty"`
	Failure string     `cbor:"2,keyasint,omitempty"`
}

// hasCoordinatorsToAmend holds for the links' coordinator, once a failover has gone on without some.
func (r *run) hasCoordinatorsToAmend(image *metadata.Image) bool {
	return coordinatorOf(image) == r.NodeID && image.Role() == metadata.Primary && image.HasUnamended()
}

// amendCoordinators amends the partitions that it can, and fails if any is left.
func (r *run) amendCoordinators(ctx context.Context) error {
	image := r.image()
	if !image.HasUnamended() {
		return nil
	}
	results, failure := amendTask.askAll(ctx, r.Links, image, nothing{})
	done := standings{}
	for _, result := range results {
		for _, s := range result.Done {
			done[s.ID] = s.Standing
		}
		if result.Failure != "" {
			failure = errors.New(result.Failure)
		}
	}
	if len(done) > 0 {
		failure = cmp.Or(r.confirmAmendments(ctx, image, done), failure)
	}
	if r.image().HasUnamended() {
		return fmt.Errorf("a coordinator waits for its partition to be repaired: %w", cmp.Or(failure, errors.New("it has no leader, or too few replicas")))
	}
	return nil
}

// confirmAmendments tells the controller of those that neither an election nor a power cut can take back.
func (r *run) confirmAmendments(ctx context.Context, image *metadata.Image, done standings) error {
	isCommitted := func(id protocol.PartitionID, now replica.Standing) bool {
		return now.LeaderEpoch == done[id].LeaderEpoch && now.Committed.Offset >= done[id].End
	}
	all, _ := r.awaitStandings(ctx, settleWait, image.InternalTopics(), func(id protocol.PartitionID, now replica.Standing) error {
		if _, isDone := done[id]; isDone && !isCommitted(id, now) {
			return errors.New("it is not committed")
		}
		return nil
	})
	amended := controller.Amended{Generation: generationOf(image)}
	for id := range done {
		if isCommitted(id, all[id]) {
			amended.Partitions = append(amended.Partitions, id)
		}
	}
	if amended.Partitions == nil {
		return nil
	}
	if err := r.syncCopies(ctx); err != nil {
		return err
	}
	_, err := r.change(ctx, controller.LinkChange{Amended: &amended})
	return err
}

func (w worker) amend(nothing) (result amendments, _ error) {
	for _, t := range w.image.InternalTopics() {
		for _, p := range w.led(t.ID) {
			if !slices.Contains(t.Unamended, p.ID().Partition) {
				continue
			}
			if s, err := w.amendPartition(p); err != nil {
				result.Failure = fmt.Sprintf("%v: %v", p.Name(), err)
			} else {
				result.Done = append(result.Done, standing{p.ID(), s})
			}
		}
	}
	return result, nil
}

func (w worker) amendPartition(p *replica.Partition) (replica.Standing, error) {
	before, err := p.Standing()
	switch {
	case err != nil:
	case p.Name().Topic == protocol.TransactionTopic:
		err = coordinator.Amend(w.ctx, p.Log(), txn.New(txn.Settings{}), (*txn.Machine).Forget, p.AppendRepair)
	default:
		rewind := func(m *group.Machine, s *coordinator.Step) { m.Rewind(s, w.forkOf) }
		err = coordinator.Amend(w.ctx, p.Log(), w.Groups.NewMachine(), rewind, p.AppendRepair)
	}
	before.End = p.Log().EndOffset() // under the epoch in which the log was read, so that an election meanwhile shows
	return before, err
}

func (w worker) forkOf(partition protocol.TopicPartition) group.Offset {
	if t := w.image.Topic(partition.Topic); t != nil && int(partition.Partition) < len(t.Forks) {
		return group.Offset{Offset: t.Forks[partition.Partition].Offset, LeaderEpoch: t.Forks[partition.Partition].LastEpoch}
	}
	return group.Offset{LeaderEpoch: -1} // none of its records was copied
}
