package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/vfs"
)

// This file holds how a step learns where the cluster's logs stand, and has them stay there.

// pollInterval is how often a wait for the partitions of all brokers asks again.
const pollInterval = 10 * time.Millisecond

// standing is a partition's, from its leader.
type standing struct {
	ID               protocol.PartitionID `cbor:"1,keyasint"`
	replica.Standing `cbor:"2,keyasint"`
}

type standings map[protocol.PartitionID]replica.Standing

func (w worker) standings(topics []protocol.UUID) (all []standing, _ error) {
	for _, p := range w.led(topics...) {
		if s, err := p.Standing(); err == nil {
			all = append(all, standing{p.ID(), s})
		}
	}
	return all, nil
}

// standingsOf leaves out the partitions whose leaders do not answer.
func (l *Links) standingsOf(ctx context.Context, image *metadata.Image, topics []*metadata.Topic) standings {
	results, _ := standingsTask.askAll(ctx, l, image, idsOf(topics))
	all := standings{}
	for _, s := range slices.Concat(results...) {
		all[s.ID] = s.Standing
	}
	return all
}

// check returns the first objection to a partition of the topics.
func (all standings) check(topics []*metadata.Topic, object func(protocol.PartitionID, replica.Standing) error) error {
	for _, t := range topics {
		for index := range t.NumPartitions() {
			id, err := protocol.PartitionID{TopicID: t.ID, Partition: index}, errors.New("it has no leader")
			if s, ok := all[id]; ok {
				err = object(id, s)
			}
			if err != nil {
				return fmt.Errorf("%s-%d: %w", t.Name, index, err)
			}
		}
	}
	return nil
}

func isSettled(_ protocol.PartitionID, s replica.Standing) error {
	if !s.IsSettled {
		return errors.New("its replicas are not in sync")
	}
	return nil
}

// awaitStandings asks until there is no objection, or for a while at most. It returns the last answers either way.
func (l *Links) awaitStandings(ctx context.Context, limit time.Duration, topics []*metadata.Topic, object func(protocol.PartitionID, replica.Standing) error) (standings, error) {
	for deadline := time.Now().Add(limit); ; {
		began := time.Now()
		all := l.standingsOf(ctx, l.image(), topics)
		err := all.check(topics, object)
		if err == nil || time.Now().After(deadline) || !flow.Pause(ctx, max(pollInterval, min(time.Since(began), maxRetryPause))) {
			return all, err
		}
	}
}

// syncCopies makes every replica durable, so that a power cut takes nothing that a step has counted on. The leaders'
// would not do: one that fails first, or is back first, has left the ISR by the time that the logs are compared.
func (l *Links) syncCopies(ctx context.Context) error {
	_, err := syncTask.askAll(ctx, l, l.image(), nothing{})
	return err
}

func (w worker) sync(nothing) (nothing, error) {
	held := slices.Collect(w.Replicas.All())
	errs := make([]error, len(held))
	flow.InParallel(parallelism, held, func(i int, p *replica.Partition) {
		// A follower whose disk has failed is out of service, so nothing counts on it.
		if err := p.Log().Sync(); err != nil && (p.IsLeader() || vfs.IsShortage(err)) {
			errs[i] = err
		}
	})
	return nothing{}, cmp.Or(errs...)
}
