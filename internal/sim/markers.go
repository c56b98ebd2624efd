package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/txn"
)

// This file holds how transactions end in their partitions, as package api has it in a node.

const markerBackoff = 500 * time.Millisecond

// send ends a prepared transaction in all of its partitions, however long that takes.
func (txnRole) send(s *shard[*txn.Machine], work any) {
	markers := work.(*txn.Markers)
	left := len(markers.Partitions) + 1
	settled := func() {
		if left--; left == 0 {
			s.handle(func(m *txn.Machine, st *step) { m.Complete(st, markers) })
		}
	}
	for _, name := range markers.Partitions {
		sendMarker(s, markers, s.partitionNamed(name), settled)
	}
	settled()
}

func sendMarker(s *shard[*txn.Machine], markers *txn.Markers, to *partition, settled func()) {
	marker := batch.Marker{
		ProducerID: markers.Producer.ID, ProducerEpoch: markers.Producer.Epoch, CoordinatorEpoch: s.leaderEpoch, Commit: markers.Commit,
	}
	s.checkDecided(marker)
	isGivenUp := false
	request(s.world, s.routeTo(to), func(r *replica, reply func(struct{}, error)) {
		version := markers.Version
		if r.Sabotage == SkipMarkerCheck {
			version = 0
		}
		if err := r.log.CheckMarker(marker, int(version)); err != nil {
			r.Counts[RefusedMarkers]++
			refuse(reply, err)
			return
		}
		if isGivenUp || s.isRetired {
			r.expose(markers.Producer, markers.Version)
		}
		r.writeMarker(marker, func(err error) { refuse(reply, err) })
	}, func(_ struct{}, err error) {
		isGivenUp = true
		metLaterEpoch := errors.Is(err, kerr.InvalidProducerEpoch)
		if err != nil && !metLaterEpoch && s.Sabotage != CompleteUnmarked {
			s.ifServing(s.within(markerBackoff), func() { sendMarker(s, markers, to, settled) })
			return
		}
		markers.MetLaterEpoch = markers.MetLaterEpoch || metLaterEpoch
		s.do(settled)
	})
}

func (r *replica) writeMarker(marker batch.Marker, done func(error)) {
	if r.partition == r.offsets {
		decide(r.groups, func(_ decided[struct{}], err error) { done(err) }, func(m *group.Machine, s *step) (struct{}, error) {
			m.EndTransaction(s, marker)
			return struct{}{}, nil
		})
	} else if err := r.writeInternal(batch.BuildMarker(marker, r.now.UnixMilli())); err != nil {
		done(err)
	} else {
		r.awaitCommit(r.log.EndOffset(), done)
	}
}

// seekOrphans aborts the transactions that stay open, and that their coordinator disowns.
func (r *replica) seekOrphans() {
	if r.transactions == nil {
		return
	}
	before := r.suspects
	r.suspects = r.log.OpenTransactions()
	for _, p := range r.suspects {
		if slices.ContainsFunc(before, func(q commitlog.ProducerState) bool { return q.TransactionStart == p.TransactionStart }) {
			r.abortIfOrphan(p, r.log.Guard(r.leader.Epoch()))
		}
	}
}

func (r *replica) abortIfOrphan(p commitlog.ProducerState, guard commitlog.Guard) {
	claim := txn.Claim{ProducerID: p.ID, TopicPartition: r.partition.TopicPartition}
	request(r.world, r.routeTo(r.transactions), func(host *replica, reply func(decided[bool], error)) {
		decide(host.txns, reply, func(m *txn.Machine, s *step) (isOwned bool, err error) {
			if isOwned = len(m.Owned([]txn.Claim{claim})) > 0; !isOwned {
				m.ProveLeadership(s)
			}
			return isOwned, nil
		})
	}, func(isOwned decided[bool], err error) {
		if (err != nil || isOwned.answer) && r.Sabotage != AbortUnasked {
			return
		}
		r.do(func() {
			if r.leader != nil && r.log.CheckIdle(p.ID, guard, r.leader.Epoch()) == nil {
				r.note("%v: broker %d aborts the orphan at %d", r.partition, r.id, p.TransactionStart)
				r.Counts[Orphans]++
				r.writeMarker(batch.Marker{ProducerID: p.ID, ProducerEpoch: p.Epoch, CoordinatorEpoch: p.CoordinatorEpoch}, func(error) {})
			}
		})
	})
}
