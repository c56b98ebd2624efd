package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// ErrNeedsProducerID asks for the same request again, with a producer id that nobody has had. Nothing was changed.
var ErrNeedsProducerID = errors.New("the request needs a new producer id")

// Result says who the producer is from now on.
type Result struct {
	Producer Producer
	Err      error
}

// Reply answers a request.
type Reply = coordinator.Reply[Result]

func refusal(err error) Result { return Result{Producer: NoProducer, Err: err} }

// InitRequest is an InitProducerID with a transactional id.
type InitRequest struct {
	ID        string
	TimeoutMs int32
	// Producer is NoProducer from one that starts, and replaces all before it. One that is running asks for a
	// new epoch of its own.
	Producer Producer
	FreshID  int64 // -1 until ErrNeedsProducerID
}

// Init fences an id's earlier producers, and answers once their last transaction has ended.
func (m *Machine) Init(s *step, req InitRequest, reply Reply) {
	switch {
	case req.ID == "" || len(req.ID) > maxIDBytes:
		reply.Send(s, refusal(kerr.InvalidRequest))
	case req.TimeoutMs <= 0 || time.Duration(req.TimeoutMs)*time.Millisecond > m.settings.MaxTimeout:
		reply.Send(s, refusal(kerr.InvalidTransactionTimeout))
	default:
		m.whenSettled(s, req.ID, reply, func(s *step, e *entry) {
			switch {
			case e != nil && req.Producer != NoProducer && req.Producer != e.producer && req.Producer != e.previous:
				reply.Send(s, refusal(kerr.ProducerFenced))
			case e != nil && e.state == ongoing:
				m.fence(s, e, req.Producer)
				m.Init(s, req, reply)
			default:
				reply.Send(s, m.renew(s, e, req))
			}
		})
	}
}

// renew gives the next epoch to the producer of an id that has no transaction. e is nil for a new id.
func (m *Machine) renew(s *step, e *entry, req InitRequest) Result {
	next := stored{
		producer: Producer{ID: req.FreshID}, previous: req.Producer, nextID: -1,
		state: empty, timeoutMs: req.TimeoutMs, startedMs: -1,
	}
	if e != nil {
		epoch := int(e.producer.Epoch) + 1
		if req.Producer != NoProducer && req.Producer == e.previous {
			epoch-- // it has risen already
		}
		if epoch < fencingEpoch {
			next.producer = Producer{ID: e.producer.ID, Epoch: int16(epoch)}
		}
	}
	if next.producer.ID < 0 {
		return refusal(ErrNeedsProducerID)
	}
	m.store(s, req.ID, next)
	return Result{Producer: next.producer}
}

// fence aborts an ongoing transaction under a new epoch, which shuts its producer out of every partition.
// Only heir may take that epoch up.
func (m *Machine) fence(s *step, e *entry, heir Producer) {
	next := e.stored
	next.state, next.previous, next.version = prepareAbort, heir, 2
	next.producer.Epoch++
	m.store(s, e.id, next)
}

// checkProducer takes nil for an unknown id.
func (e *entry) checkProducer(producer Producer) error {
	switch {
	case e == nil || producer.ID != e.producer.ID:
		return kerr.InvalidProducerIDMapping
	case producer.Epoch != e.producer.Epoch || producer.Epoch == fencingEpoch:
		return kerr.ProducerFenced
	}
	return nil
}
