//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/test/faults/history"
)

const transformGroup = "transform"

func (w *worker) transactional() []kgo.Opt {
	return []kgo.Opt{kgo.TransactionalID(fmt.Sprint("worker", w.party)), kgo.TransactionTimeout(2 * time.Second)}
}

// sendAll waits for the outcome of each send.
func (w *worker) sendAll(producer *kgo.Client, sends ...history.Send) (err error) {
	outcomes := make(chan error, len(sends))
	for _, send := range sends {
		w.send(producer, send, func(err error) { outcomes <- err })
	}
	defer context.AfterFunc(w.ctx, producer.Close)() // nothing else fails a send that is in flight
	for range sends {
		err = errors.Join(err, <-outcomes)
	}
	return err
}

// end records how a transaction has ended, and reports whether its producer can go on.
func (w *worker) end(id, workload string, commits bool, end func(kgo.TransactionEndTry) (committed bool, err error)) bool {
	txn := history.Txn{ID: id, Outcome: history.Failed, Ending: w.now()}
	committed, err := end(kgo.TransactionEndTry(commits))
	if err != nil {
		w.fail("ending "+id, err)
	}
	switch {
	case commits && err != nil:
		txn.Outcome = history.Unknown
	case committed:
		txn.Outcome = history.Done
		w.count(workload)
	}
	w.record(func(h *history.History) { h.Txns = append(h.Txns, txn) })
	return err == nil
}

// transact writes ledger and table in transactions that also read ledger. Some are aborted, and some are fenced.
func (w *worker) transact() {
	producer := w.connect(append(w.transactional(), kgo.ConsumeTopics(ledgerTopic.Name))...)
	defer producer.Close()
	for w.rest(60*time.Millisecond) && producer.BeginTransaction() == nil {
		id := w.newID("t")
		err := w.sendAll(producer, w.newSend(ledgerTopic, id), w.newSend(ledgerTopic, id), w.newTableSend(id), w.newTableSend(id))
		if err != nil {
			w.fail("sending in "+id, err)
		}
		w.rest(10 * time.Millisecond)
		w.poll(producer.PollFetches, 10*time.Millisecond, func(p *history.Poll) { p.Run, p.Txn = w.session, id })
		if err == nil && w.IntN(25) == 0 && w.fence() {
			w.haunt(producer, id)
			return
		}
		if !w.end(id, "transactions", err == nil && w.IntN(5) > 0, func(try kgo.TransactionEndTry) (bool, error) {
			return bool(try), producer.EndTransaction(w.ctx, try)
		}) {
			return
		}
	}
}

// fence starts another producer with the worker's id, and reports whether that is known to have succeeded.
func (w *worker) fence() bool {
	successor := w.connect(w.transactional()...)
	defer successor.Close()
	_, _, err := successor.ProducerID(w.ctx)
	return err == nil
}

// haunt goes on with a transaction whose producer has been fenced.
func (w *worker) haunt(zombie *kgo.Client, id string) {
	txn := history.Txn{ID: id, Outcome: history.Failed, Ending: w.now()}
	if w.IntN(2) == 0 {
		_ = w.sendAll(zombie, w.newSend(ledgerTopic, id)) // it is recorded, and must never be read
	}
	trespass := history.Trespass{What: "the commit of the fenced " + id, Outcome: history.Failed, At: w.now()}
	if zombie.EndTransaction(w.ctx, kgo.TryCommit) == nil {
		trespass.Outcome = history.Done
	}
	w.count("fenced transactions")
	w.record(func(h *history.History) { h.Txns, h.Trespasses = append(h.Txns, txn), append(h.Trespasses, trespass) })
}

// transform makes a record of derived from each of plain, exactly once.
func (w *worker) transform() {
	session, err := kgo.NewGroupTransactSession(w.options(append(w.transactional(), w.groupOptions(transformGroup, w.seed%2 == 0)...)...)...)
	if err != nil {
		panic(err) // the options are constant
	}
	defer session.Close()
	for w.rest(60 * time.Millisecond) {
		id := w.newID("t")
		var sends []history.Send
		for _, r := range w.poll(session.PollFetches, 200*time.Millisecond, func(p *history.Poll) { p.Run, p.Group = id, transformGroup }) {
			send := w.newSend(derivedTopic, id)
			send.Source = recordOf(r).ID
			sends = append(sends, send)
		}
		if len(sends) == 0 {
			continue
		}
		if err := session.Begin(); err != nil {
			w.fail("beginning", err)
			return
		}
		err := w.sendAll(session.Client(), sends...)
		if !w.end(id, "transformations", err == nil && w.IntN(6) > 0, func(try kgo.TransactionEndTry) (bool, error) { return session.End(w.ctx, try) }) {
			return
		}
	}
}
