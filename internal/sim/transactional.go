package sim

import (
	"errors"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/group"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
)

// transactionalID is what the checks know of all the producers of one id.
type transactionalID struct {
	// grantedAt is the place in the coordinator's log of the latest epoch that one of them has been told of.
	grantedAt int64
}

// producer is one process with a transactional id.
type producer struct {
	*client
	id        *transactionalID
	version   int16
	timeout   time.Duration
	self      txn.Producer
	grantedAt int64
	sequences [maxPartitions]int32
}

func (id *transactionalID) produce(c *client) {
	p := &producer{
		client: c, id: id, self: txn.NoProducer,
		version: pick(c.world, c.plan.transactionVersions...), timeout: pick(c.world, 2*time.Second, 6*time.Second),
	}
	for err := p.renew(); c.isWanted(); c.rest() {
		if err == nil {
			err = p.transact()
		} else if !errors.Is(err, errCrashed) {
			err = p.renew()
		}
		if errors.Is(err, errCrashed) {
			return
		}
	}
}

var errCrashed = errors.New("the process has ended")

// isZombie reports whether a later producer of the id has been told that it may begin.
func (p *producer) isZombie() bool { return p.self != txn.NoProducer && p.grantedAt < p.id.grantedAt }

// renew asks for a new epoch. A producer that is refused one has been replaced, and ends.
func (p *producer) renew() error {
	wasZombie := p.isZombie()
	g, err := insist(p.client, p.transactions, initProducer(txn.InitRequest{
		ID: p.seat.name, TimeoutMs: int32(p.timeout.Milliseconds()), Producer: p.self,
	}))
	p.note("%v, version %d, asks as %v for an epoch: %v, %v", p, p.version, p.self, g.answer.Producer, err)
	switch {
	case isTransient(err):
		return err
	case err != nil && wasZombie:
		p.Counts[FencedProducers]++
		return errCrashed
	case err != nil:
		return errCrashed
	case wasZombie && !p.plan.forgets:
		p.fail("zombie: %v gets a new epoch after it was replaced", p)
	}
	p.grantedAt, p.id.grantedAt = g.endOffset, max(p.id.grantedAt, g.endOffset)
	p.become(g.answer.Producer)
	return nil
}

func (p *producer) become(next txn.Producer) {
	if next.ID != p.self.ID && p.self != txn.NoProducer {
		p.Counts[NewProducerIDs]++
	}
	if next != p.self {
		p.self, p.sequences = next, [maxPartitions]int32{}
	}
}

// transact runs one transaction. After an error the producer needs a new epoch.
func (p *producer) transact() error {
	t := &transaction{id: p.seat.name, producer: p.self, version: p.version, isZombie: p.isZombie(), number: p.unique()}
	defer func() { t.isEnding, t.isOver = true, true }()
	failure := p.fill(t)
	if errors.Is(failure, errCrashed) {
		return failure
	}
	if failure == nil && !p.oneIn(5) {
		if err := p.end(t, committed); err == nil || isTransient(err) {
			return err
		}
	}
	err := p.end(t, aborted)
	if err == nil && p.version < 2 { // its sequences are in doubt
		return failure
	}
	return err
}

func (p *producer) fill(t *transaction) error {
	for range 1 + p.random.IntN(3) {
		if err := p.send(t, pick(p.world, p.data...)); err != nil {
			return err
		}
		if p.falter() {
			return errCrashed
		}
	}
	if p.offsets != nil {
		return p.sendOffset(t)
	}
	return nil
}

// add names a partition to the coordinator, unless that is its leader's job, or the producer has a bug.
func (p *producer) add(t *transaction, to *partition) error {
	if p.version >= 2 {
		return nil
	}
	if p.isStormy && p.plan.trustsClients && p.oneIn(20) {
		p.expose(t.producer, t.version)
		return nil
	}
	_, err := insist(p.client, p.transactions, addPartitions(txn.AddRequest{
		ID: t.id, Producer: t.producer, Partitions: []protocol.TopicPartition{to.TopicPartition},
	}))
	return err
}

func (p *producer) send(t *transaction, to *partition) error {
	if err := p.add(t, to); err != nil {
		return err
	}
	wr := p.newBatch(batch.Producer{ID: p.self.ID, Epoch: p.self.Epoch, BaseSequence: p.sequences[to.slot], Transactional: true}, t)
	p.sequences[to.slot] += wr.batch.Count()
	offset, err := insist(p.client, to, produce(wr))
	p.note("%v sends write %d of %v to %v: %d, %v", p, wr.number, t, to, offset, err)
	if p.checkRefusal(to, wr, err); err == nil {
		p.checkAcknowledged(to, wr, offset)
	}
	return err
}

// sendOffset commits an offset for a member of the group, or as old clients do for none.
func (p *producer) sendOffset(t *transaction) error {
	wr := p.newWrite(t)
	var req *group.CommitRequest
	if m := p.anyOwner(); m != nil && !p.oneIn(5) {
		req = m.commitRequest(m.claim(wr))
	} else {
		wr.input = p.random.Int32N(p.inputs)
		req = (&member{generation: -1}).commitRequest(wr)
	}
	if p.falter() {
		return errCrashed
	}
	if err := p.add(t, p.offsets); err != nil {
		return err
	}
	_, err := insist(p.client, p.offsets, commitInTransaction(t, req))
	if p.note("%v sends offset %d of %v: %v", p, wr.number, t, err); err == nil {
		p.checkAcknowledged(p.offsets, wr, -1)
	}
	return err
}

func (p *producer) end(t *transaction, wish outcome) error {
	t.isEnding, t.mayCommit = true, t.mayCommit || wish == committed
	g, err := insist(p.client, p.transactions, endTransaction(t, wish == committed))
	p.note("%v wants %v %v: %v, %v", p, t, wish, g.answer.Producer, err)
	if err != nil {
		return err
	}
	p.conclude(t, wish)
	p.become(g.answer.Producer)
	if wish == committed {
		p.seat.successes++
	}
	return nil
}
