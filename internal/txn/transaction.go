package txn

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// AddRequest names partitions that a transaction is about to write to.
type AddRequest struct {
	ID         string
	Producer   Producer
	Partitions []protocol.TopicPartition
	// VerifyOnly asks whether the transaction has them all. It comes from a partition's leader, on behalf of
	// a client that adds partitions itself.
	VerifyOnly bool
}

// Add makes partitions part of a transaction, which it begins if there is none.
func (m *Machine) Add(s *step, req AddRequest, reply Reply) {
	if req.ID == "" {
		reply.Send(s, refusal(kerr.InvalidRequest))
		return
	}
	m.whenSettled(s, req.ID, reply, func(s *step, e *entry) {
		reply.Send(s, Result{Producer: req.Producer, Err: m.add(s, e, req)})
	})
}

func (m *Machine) add(s *step, e *entry, req AddRequest) error {
	if err := e.checkProducer(req.Producer); err != nil {
		return err
	}
	if e.state == ongoing && !slices.ContainsFunc(req.Partitions, func(p protocol.TopicPartition) bool { return !e.holds(p) }) {
		return nil
	}
	if req.VerifyOnly {
		return kerr.TransactionAbortable
	}
	next := e.stored
	if e.state != ongoing {
		next.state, next.previous, next.version, next.startedMs = ongoing, NoProducer, 0, s.Now.UnixMilli()
	}
	next.partitions = slices.Concat(e.partitions, req.Partitions)
	slices.SortFunc(next.partitions, protocol.TopicPartition.Compare)
	next.partitions = slices.Compact(next.partitions)
	m.store(s, e.id, next)
	return nil
}

// EndRequest is an EndTxn.
type EndRequest struct {
	ID       string
	Producer Producer
	Commit   bool
	// Version is 2 from a client that takes a new epoch with each transaction, so that no late request of one
	// can be taken for part of the next.
	Version int16
	FreshID int64 // -1 until ErrNeedsProducerID
}

// End decides a transaction. The reply does not wait for the markers.
func (m *Machine) End(s *step, req EndRequest, reply Reply) {
	if req.ID == "" {
		reply.Send(s, refusal(kerr.InvalidRequest))
		return
	}
	m.whenSettled(s, req.ID, reply, func(s *step, e *entry) { reply.Send(s, m.end(s, e, req)) })
}

func (m *Machine) end(s *step, e *entry, req EndRequest) Result {
	if e != nil && req.Version >= 2 && e.version >= 2 && req.Producer != NoProducer && req.Producer == e.previous {
		return m.endAgain(s, e, req)
	}
	if err := e.checkProducer(req.Producer); err != nil {
		return refusal(err)
	}
	switch {
	case e.state == ongoing:
		return m.prepare(s, e, req)
	case req.Version >= 2 && !req.Commit:
		// The client cannot know whether a write that failed began a transaction, or still will.
		return m.prepare(s, e, req)
	case req.Version < 2 && e.endedAs(req):
		return Result{Producer: e.producer}
	}
	return refusal(kerr.InvalidTxnState)
}

func (e *entry) endedAs(req EndRequest) bool {
	return req.Commit && e.state == completeCommit || !req.Commit && e.state == completeAbort
}

// endAgain answers a producer that has missed the end of its transaction: the reply was lost, or it timed out.
func (m *Machine) endAgain(s *step, e *entry, req EndRequest) Result {
	switch {
	case !e.endedAs(req):
		return refusal(kerr.InvalidTxnState)
	case e.producer.Epoch < fencingEpoch:
		return Result{Producer: e.producer}
	case req.FreshID < 0:
		return refusal(ErrNeedsProducerID)
	}
	next := e.stored
	next.producer = Producer{ID: req.FreshID}
	m.store(s, e.id, next)
	return Result{Producer: next.producer}
}

func (m *Machine) prepare(s *step, e *entry, req EndRequest) Result {
	next := e.stored
	if next.state, next.version = prepareAbort, 0; req.Commit {
		next.state = prepareCommit
	}
	if e.state != ongoing {
		next.startedMs = s.Now.UnixMilli()
	}
	if req.Version >= 2 {
		next.previous, next.version = e.producer, 2
		if next.producer.Epoch++; next.producer.Epoch == fencingEpoch {
			if req.FreshID < 0 {
				return refusal(ErrNeedsProducerID)
			}
			next.nextID = req.FreshID
		}
	}
	m.store(s, e.id, next)
	return Result{Producer: next.successor()}
}

// successor returns the producer as it will be once a prepared transaction is complete.
func (v *stored) successor() Producer {
	if v.nextID >= 0 {
		return Producer{ID: v.nextID}
	}
	return v.producer
}
