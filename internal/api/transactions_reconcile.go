package api

import (
	"context"
	"sync"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/txn"
	"github.com/klamm-io/klamm/internal/wire"
)

// This file holds how a partition's leader finds and aborts an orphan: an open transaction that no coordinator will
// ever end, and that would hold its readers back for good. A log does not know a producer's transactional id, so
// every coordinator is asked.

const (
	ownersKey = wire.FirstPrivateKey + 100
	// maxClaims bounds one question.
	maxClaims = 10_000
)

type ownersRequest struct {
	Claims []wireClaim `cbor:"1,keyasint"`
	// Prove makes each coordinator commit a record, to show that it is still the one.
	Prove bool `cbor:"2,keyasint,omitempty"`
}

type wireClaim struct {
	ProducerID int64  `cbor:"1,keyasint"`
	Topic      string `cbor:"2,keyasint"`
	Partition  int32  `cbor:"3,keyasint"`
}

type ownersReply struct {
	Answered []int32 `cbor:"1,keyasint"` // partitions of __transaction_state
	Owned    []int   `cbor:"2,keyasint"` // places in the request's claims
}

// openTransaction names a transaction in one partition.
type openTransaction struct {
	partition   protocol.PartitionID
	firstOffset int64
}

// suspect is a transaction that has been open for a whole interval.
type suspect struct {
	name     protocol.TopicPartition
	producer commitlog.ProducerState
	guard    commitlog.Guard
}

// Reconcile starts looking for orphans. ensureTopic creates an internal topic unless it exists.
func (t *Transactions) Reconcile(ensureTopic func(ctx context.Context, name string) error) {
	t.reconciler.Go(func() {
		var seen map[openTransaction]bool
		for flow.Pause(t.ctx, t.Replicas.Settings().Duration("transaction.abort.timed.out.transaction.cleanup.interval.ms")) {
			var suspects []suspect
			for suspects, seen = t.findSuspects(seen); len(suspects) > 0; suspects = suspects[min(len(suspects), maxClaims):] {
				ctx, cancel := context.WithTimeout(t.ctx, 3*courierTimeout)
				if ensureTopic(ctx, protocol.TransactionTopic) == nil {
					t.abortOrphans(ctx, suspects[:min(len(suspects), maxClaims)])
				}
				cancel()
			}
		}
	})
}

func (t *Transactions) findSuspects(before map[openTransaction]bool) (suspects []suspect, now map[openTransaction]bool) {
	now = map[openTransaction]bool{}
	for p := range t.Replicas.All() {
		if p.Log().LastStableOffset() >= p.Log().HighWatermark() || !p.IsWritable() { // the source ends those of a copy
			continue
		}
		producers, guard := p.OpenTransactions()
		for _, producer := range producers {
			open := openTransaction{partition: p.ID(), firstOffset: producer.TransactionStart}
			if now[open] = true; before[open] {
				suspects = append(suspects, suspect{name: p.Name(), producer: producer, guard: guard})
			}
		}
	}
	return suspects, now
}

// abortOrphans asks twice, since most suspects are only slow, and the answer that can be acted on costs a write.
func (t *Transactions) abortOrphans(ctx context.Context, suspects []suspect) {
	suspects = t.disowned(ctx, suspects, ownersRequest{})
	for _, orphan := range t.disowned(ctx, suspects, ownersRequest{Prove: true}) {
		producer := orphan.producer
		marker := batch.Marker{ProducerID: producer.ID, ProducerEpoch: producer.Epoch, CoordinatorEpoch: producer.CoordinatorEpoch}
		// What the producer has written since may belong to a transaction that began after the coordinators answered.
		check := func(log *commitlog.Log, leaderEpoch int32) error {
			return log.CheckIdle(producer.ID, orphan.guard, leaderEpoch)
		}
		if t.writeMarker(ctx, orphan.name, marker, check)() == nil {
			t.orphaned.Inc()
			t.Logger.Warn("aborted an open transaction that no coordinator knows",
				"partition", orphan.name.String(), "producer", producer.ID, "offset", producer.TransactionStart)
		}
	}
}

// disowned returns the suspects that no coordinator owns, or none unless every coordinator has answered.
func (t *Transactions) disowned(ctx context.Context, suspects []suspect, req ownersRequest) (orphans []suspect) {
	image := t.Replicas.Image()
	topic := image.Topic(protocol.TransactionTopic)
	if len(suspects) == 0 || topic == nil {
		return nil
	}
	req.Claims = each(suspects, func(s suspect) wireClaim { return wireClaim{s.producer.ID, s.name.Topic, s.name.Partition} })
	isAsked, isAnswered, isOwned := map[int32]bool{}, map[int32]bool{}, map[int]bool{}
	for index, partition := range topic.Partitions() {
		if leader := partition.Leader; !isAsked[leader] {
			isAsked[leader] = true
			var reply ownersReply
			if leader == t.NodeID {
				reply = t.owners(ctx, req)
			} else if address := image.Broker(leader).InterBrokerAddress(); address != "" {
				reply = t.askOwners(ctx, address, req)
			}
			for _, answered := range reply.Answered {
				isAnswered[answered] = true
			}
			for _, i := range reply.Owned {
				isOwned[i] = true
			}
		}
		if !isAnswered[index] {
			return nil
		}
	}
	for i, s := range suspects {
		if !isOwned[i] {
			orphans = append(orphans, s)
		}
	}
	return orphans
}

// askOwners returns an empty reply for a broker that gives none.
func (t *Transactions) askOwners(ctx context.Context, address string, req ownersRequest) (reply ownersReply) {
	client := wire.NewClient(t.Dial, address, "klamm-transactions")
	defer client.Close()
	if wire.Exchange(ctx, client, ownersKey, req, &reply) != nil {
		return ownersReply{}
	}
	return reply
}

func (c *conn) serveOwners(call *wire.Call) error {
	var req ownersRequest
	if err := wire.DecodeCBOR(call.Body, &req); err != nil {
		return err
	}
	return call.Reply(&wire.Private{APIKey: ownersKey, Body: wire.EncodeCBOR(c.Transactions.owners(c.Context(), req))})
}

// owners asks every machine on this broker.
func (t *Transactions) owners(ctx context.Context, req ownersRequest) (reply ownersReply) {
	claims := each(req.Claims, func(c wireClaim) txn.Claim {
		return txn.Claim{ProducerID: c.ProducerID, TopicPartition: protocol.TopicPartition{Topic: c.Topic, Partition: c.Partition}}
	})
	var mu sync.Mutex
	flow.InParallel(courierBatch, t.runtime.Indexes(), func(_ int, index int32) {
		owned, err := coordinator.Call(ctx, t.runtime, index, func(m *txn.Machine, s *coordinator.Step) []int {
			if req.Prove {
				m.ProveLeadership(s)
			}
			return m.Owned(claims)
		})
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			reply.Answered, reply.Owned = append(reply.Answered, index), append(reply.Owned, owned...)
		}
	})
	return reply
}
