package sim

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
)

// This file holds how a leader takes a producer's records, as packages api and replica do in a node.

const maxVerifications = 3

// produce replies with the batch's first offset.
func (r *replica) produce(wr *write, reply func(int64, error)) {
	wr.metStaleLeader = wr.metStaleLeader || r.leaderOf(r.partition) != r
	if wr.transaction == nil {
		r.appendProduced(wr, reply)
		return
	}
	t, from := wr.transaction, wr.batch.Producer()
	r.verify(t, from, maxVerifications, func(err error) {
		if err == nil {
			err = r.log.CheckFirstSequence(from, int(t.version), r.now)
		}
		if err != nil {
			reply(-1, err)
			return
		}
		r.appendProduced(wr, reply)
	})
}

func (r *replica) appendProduced(wr *write, reply func(int64, error)) {
	appended, err := r.write(wr.batch, func() (commitlog.Appended, error) {
		if r.Sabotage == SkipSequenceCheck {
			return r.log.AppendInternal(wr.batch, r.leader.Epoch(), r.now)
		}
		return r.log.Append(wr.batch, r.leader.Epoch(), r.now)
	})
	if r.note("%v: broker %d gets write %d of %+v: %+v, %v", r.partition, r.id, wr.number, wr.batch.Producer(), appended, err); err != nil {
		reply(-1, err)
		return
	}
	if appended.Duplicate {
		if r.Counts[RecognizedRetries]++; r.Sabotage == AcknowledgeRetryAtOnce {
			appended.EndOffset = 0
		}
	} else if t := wr.transaction; t != nil && t.isEnding {
		r.expose(t.producer, t.version)
	}
	r.awaitCommit(appended.EndOffset, func(err error) { reply(appended.FirstOffset, err) })
}

// verify calls done with nil if a write of the transaction may be appended at that very moment.
func (r *replica) verify(t *transaction, from batch.Producer, tries int, done func(error)) {
	check := func(guard commitlog.Guard) {
		if r.leader == nil {
			done(kerr.NotLeaderForPartition)
			return
		}
		switch err := r.log.CheckTransactional(from, guard, r.leader.Epoch()); {
		case !errors.Is(err, commitlog.ErrUnverified):
			done(err)
		case tries == 1:
			done(kerr.NotEnoughReplicas)
		default:
			r.Counts[OvertakenWrites]++
			r.verify(t, from, tries-1, done)
		}
	}
	if !r.log.NeedsVerification(from, r.now) {
		check(commitlog.Guard{})
		return
	}
	guard := r.log.Guard(r.leader.Epoch())
	if t.version < 2 && r.plan.trustsClients {
		check(guard)
		return
	}
	req := txn.AddRequest{ID: t.id, Producer: t.producer, Partitions: []protocol.TopicPartition{r.partition.TopicPartition}, VerifyOnly: t.version < 2}
	request(r.world, r.routeTo(r.transactions), addPartitions(req), func(_ grant, err error) {
		r.do(func() {
			switch {
			case err == nil, r.Sabotage == SkipVerification && !isTransient(err):
				check(guard)
			case isTransient(err):
				done(kerr.NotEnoughReplicas)
			default:
				done(err)
			}
		})
	})
}

func (r *run) routeTo(p *partition) route {
	return route{from: r.id, view: r.image, to: p, timeout: requestTimeout}
}
