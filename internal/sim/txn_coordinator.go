package sim

import (
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/txn"
)

// This file holds the requests that the transaction coordinator serves, as package api does in a node.

type txnRole struct{ *world }

func (w txnRole) newMachine() *txn.Machine {
	settings := txn.Settings{MaxTimeout: time.Minute, IDExpiry: time.Hour}
	if w.plan.forgets {
		settings.IDExpiry = 4 * time.Second
	}
	return txn.New(settings)
}

func (txnRole) describe(m, _ *txn.Machine) any { return []any{m.List(), m.Outcomes()} }

func (txnRole) check(*shard[*txn.Machine]) {}

// grant is who a producer is from now on.
type grant = decided[txn.Result]

// askTxn runs an event, and once more with a new producer id if it turns out to need one.
func askTxn(event func(r *replica, m *txn.Machine, s *step, freshID int64, reply txn.Reply)) handler[grant] {
	var ask func(r *replica, freshID int64, reply func(grant, error))
	ask = func(r *replica, freshID int64, reply func(grant, error)) {
		await(r.txns, func(g grant, err error) {
			switch {
			case err != nil:
				refuse(reply, err)
			case errors.Is(g.answer.Err, txn.ErrNeedsProducerID):
				r.later(r.within(r.plan.latency), func() { ask(r, r.newProducerID(), reply) })
			default:
				reply(g, g.answer.Err)
			}
		}, func(m *txn.Machine, s *step, send txn.Reply) { event(r, m, s, freshID, send) })
	}
	return func(r *replica, reply func(grant, error)) { ask(r, -1, reply) }
}

func (w *world) newProducerID() int64 { return int64(w.unique()) }

func initProducer(req txn.InitRequest) handler[grant] {
	return askTxn(func(r *replica, m *txn.Machine, s *step, freshID int64, reply txn.Reply) {
		if r.plan.hasOldEpochs && req.Producer == txn.NoProducer && m.Describe(req.ID) == nil {
			s.Write(r.longUsed(req.ID))
		}
		req.FreshID = freshID
		m.Init(s, req, reply)
	})
}

// longUsed returns the record of an id whose epochs are all but used up.
func (w *world) longUsed(id string) coordinator.Record {
	key, value := kmsg.TxnMetadataKey{TransactionalID: id}, kmsg.NewTxnMetadataValue()
	value.Version, value.State, value.LastUpdateTimestamp = 1, kmsg.TransactionStateEmpty, w.now.UnixMilli()
	value.ProducerID, value.ProducerEpoch = w.newProducerID(), int16(math.MaxInt16-1-w.random.IntN(12))
	return coordinator.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)}
}

func addPartitions(req txn.AddRequest) handler[grant] {
	return askTxn(func(_ *replica, m *txn.Machine, s *step, _ int64, reply txn.Reply) { m.Add(s, req, reply) })
}

func endTransaction(t *transaction, commit bool) handler[grant] {
	return askTxn(func(r *replica, m *txn.Machine, s *step, freshID int64, reply txn.Reply) {
		if t.isOver {
			r.expose(t.producer, t.version)
		}
		m.End(s, txn.EndRequest{ID: t.id, Producer: t.producer, Commit: commit, Version: t.version, FreshID: freshID}, reply)
	})
}
