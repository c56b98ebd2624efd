package api

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// produceCall is one Produce from its decoding to its reply. It is pooled: one that is answered at once allocates nothing.
type produceCall struct {
	request  produceRequest
	response kmsg.ProduceResponse
	results  []kmsg.ProduceResponseTopicPartition // the response's topics hold slices of this

	// view is where a refusal sends the producer: on a standby, to the primary. It may be nil.
	view *metadata.Image

	// uncommitted are the batches that the reply must wait for.
	uncommitted []uncommittedBatch
	outstanding atomic.Int32
	deferred    *wire.Deferred
}

type uncommittedBatch struct {
	partition *replica.Partition
	produced  replica.Produced
	result    *kmsg.ProduceResponseTopicPartition
}

var errNoTransactionalID = protocol.Errorf(kerr.TransactionalIDAuthorizationFailed, "A transactional batch needs a transactional id in its request.")

var produceCalls = sync.Pool{New: func() any { return new(produceCall) }}

// serveProduce appends on the connection's goroutine. If the reply has to wait, the connection goes on meanwhile.
func (c *conn) serveProduce(call *wire.Call) error {
	p := produceCalls.Get().(*produceCall)
	if err := p.request.decode(call.Version, call.Body); err != nil {
		return err
	}
	if p.view = c.Links.OwnView(); p.view != nil {
		c.gatherOrCatchUp(call, &p.request)
	} else {
		c.CatchUp()
		p.view = c.Links.View(c.Context())
	}
	now := time.Now()
	failure := c.appendAll(p, now)
	p.request.forget()
	p.response.ThrottleMillis = c.throttleProduce(call)
	switch {
	case c.gathering != nil:
		p.deferred, c.gathering.calls = call.Defer(), append(c.gathering.calls, p)
		return nil
	case len(p.uncommitted) > 0:
		p.deferred = call.Defer()
		p.replyOnCommit(now)
		return nil
	}
	defer p.release()
	switch {
	case p.request.acks != 0:
		return call.Reply(&p.response)
	case failure != nil:
		// With no reply to carry the error, this is what makes the producer refresh its metadata.
		return fmt.Errorf("a produce with acks=0 failed: %w", failure)
	}
	return nil
}

// appendAll fills in the response, and returns the last partition's error, if any had one.
func (c *conn) appendAll(p *produceCall, now time.Time) (failure error) {
	req, image := &p.request, c.Replicas.Image()
	p.response = kmsg.ProduceResponse{Version: req.version, Topics: p.response.Topics[:0]}
	p.results = slices.Grow(p.results[:0], len(req.partitions))[:len(req.partitions)]
	if c.Authorizer != nil {
		c.judgeProduce(req, image)
	}
	if req.transactionalID != nil {
		c.verifyAll(req, image, now)
	}
	next := 0
	for _, asked := range req.topics {
		topic, name, refusal := produceTarget(image, req, asked)
		first := next
		for ; next < first+asked.partitions; next++ {
			result := &p.results[next]
			*result = kmsg.NewProduceResponseTopicPartition()
			result.Partition, result.BaseOffset = req.partitions[next].index, -1
			err := refusal
			if err == nil {
				err = c.appendOne(p, topic, next, now)
			}
			if err != nil {
				failure = err
				c.describeFailure(p, topic, result, err)
			}
		}
		p.response.Topics = append(p.response.Topics,
			kmsg.ProduceResponseTopic{Topic: name, TopicID: asked.id, Partitions: p.results[first:next]})
	}
	return failure
}

// judgeProduce marks the topics that the caller may not write to.
func (c *conn) judgeProduce(req *produceRequest, image *metadata.Image) {
	isForeign := req.transactionalID != nil && !c.may(opWrite, aTransaction, kbin.UnsafeString(req.transactionalID))
	for i := range req.topics {
		asked := &req.topics[i]
		name := kbin.UnsafeString(asked.name)
		if req.version >= 13 && !isForeign {
			topic := image.TopicByID(asked.id)
			if topic == nil {
				continue
			}
			name = topic.Name
		}
		if isForeign {
			asked.denial = errTransactionDenied
		} else if !c.may(opWrite, aTopic, name) {
			asked.denial = errTopicDenied
		}
	}
}

// produceTarget finds a topic, or why nothing may be written to it.
func produceTarget(image *metadata.Image, req *produceRequest, asked producedTopic) (topic *metadata.Topic, name string, err error) {
	if req.version >= 13 {
		topic = image.TopicByID(asked.id)
	} else {
		topic = image.Topic(kbin.UnsafeString(asked.name))
	}
	switch {
	case asked.denial != nil:
		return nil, string(asked.name), asked.denial
	case topic == nil && req.version >= 13:
		return nil, "", kerr.UnknownTopicID
	case topic == nil:
		return nil, string(asked.name), kerr.UnknownTopicOrPartition
	case req.acks < replica.AcksAll || req.acks > 1:
		err = kerr.InvalidRequiredAcks
	case protocol.IsInternalTopic(topic.Name):
		err = protocol.Errorf(kerr.InvalidTopicException, "Only its coordinator writes to the internal topic %s.", topic.Name)
	}
	return topic, topic.Name, err
}

func (c *conn) appendOne(p *produceCall, topic *metadata.Topic, i int, now time.Time) error {
	req, result := &p.request, &p.results[i]
	partition, err := c.Replicas.Find(topic, result.Partition)
	if err != nil {
		return err
	}
	if g := c.gathering; g != nil {
		g.batches.Add(partition, replica.Produce{Records: req.partitions[i].records, Version: req.version, Acks: req.acks})
		g.shares = append(g.shares, gatheredShare{call: p, topic: topic, partition: partition, index: i})
		return nil
	}
	produced, err := c.produceVerified(req, partition, &req.partitions[i], now)
	if refusal := req.partitions[i].verified.err; refusal != nil {
		return refusal
	}
	return p.conclude(i, partition, produced, err)
}

// conclude fills in the result of an append, and returns its error.
func (p *produceCall) conclude(i int, partition *replica.Partition, produced replica.Produced, err error) error {
	req, result := &p.request, &p.results[i]
	if errors.Is(err, commitlog.ErrUnverified) {
		return errNoTransactionalID
	}
	if !errors.Is(err, kerr.NotLeaderForPartition) { // Kafka gives none with this, nor with a failed verification
		result.LogStartOffset = partition.Log().StartOffset()
	}
	if err != nil {
		return err
	}
	result.BaseOffset, result.LogAppendTime = produced.FirstOffset, produced.AppendTimeMs
	if req.acks == replica.AcksAll && !produced.Committed {
		p.uncommitted = append(p.uncommitted, uncommittedBatch{partition: partition, produced: produced, result: result})
	}
	return nil
}

func (c *conn) describeFailure(p *produceCall, topic *metadata.Topic, result *kmsg.ProduceResponseTopicPartition, err error) {
	if p.request.version <= 3 && errors.Is(err, kerr.KafkaStorageError) {
		err = kerr.NotLeaderForPartition // the nearest retriable error that such a client knows
	}
	result.ErrorCode, result.ErrorMessage = protocol.Code(err), protocol.Message(err)
	if faults, ok := errors.AsType[*batch.RecordErrors](err); ok {
		for _, fault := range faults.Records {
			result.ErrorRecords = append(result.ErrorRecords,
				kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: fault.Index, ErrorMessage: &fault.Message})
		}
	}
	if p.request.version < 10 || p.view == nil || topic == nil {
		return
	}
	leader := &result.CurrentLeader
	leader.LeaderID, leader.LeaderEpoch = replica.LeaderHint(err, p.view.TopicByID(topic.ID), result.Partition)
	if slices.ContainsFunc(p.response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.LeaderID }) {
		return
	}
	if broker, ok := replica.DescribeBroker(p.view.Broker(leader.LeaderID), c.Listener()); ok {
		p.response.Brokers = append(p.response.Brokers, kmsg.ProduceResponseBroker(broker))
	}
}

// replyOnCommit hands the call over to whoever settles its last batch.
func (p *produceCall) replyOnCommit(now time.Time) {
	deadline := now.Add(time.Duration(p.request.timeoutMs) * time.Millisecond)
	p.outstanding.Store(int32(len(p.uncommitted)) + 1)
	for _, b := range p.uncommitted {
		result := b.result
		b.partition.AwaitCommit(b.produced.EndOffset, b.produced.LeaderEpoch, deadline, func(err error) {
			result.ErrorCode = protocol.Code(err)
			p.settleOne()
		})
	}
	p.settleOne()
}

func (p *produceCall) settleOne() {
	if p.outstanding.Add(-1) == 0 {
		p.deferred.Reply(&p.response)
		p.release()
	}
}

func (p *produceCall) release() {
	clear(p.uncommitted)
	p.uncommitted, p.deferred, p.view = p.uncommitted[:0], nil, nil
	produceCalls.Put(p)
}
