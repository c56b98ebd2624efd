package replica

import (
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// pooledReply is a fetch reply that shares no memory with its session.
type pooledReply struct {
	wire.FetchReply
	ranges []commitlog.Range // what the partitions' Records point to; never grows past its capacity
}

var replyPool = sync.Pool{New: func() any { return new(pooledReply) }}

func newPooledReply(maxPartitions int) *pooledReply {
	reply := replyPool.Get().(*pooledReply)
	reply.ranges = slices.Grow(reply.ranges, maxPartitions)
	return reply
}

func (r *pooledReply) add(e *entry) {
	r.Partitions = append(r.Partitions, e.answer)
	if e.answer.Records != nil {
		r.ranges = append(r.ranges, e.records)
		r.Partitions[len(r.Partitions)-1].Records = &r.ranges[len(r.ranges)-1]
	}
}

func (r *pooledReply) release() {
	clear(r.Partitions)
	clear(r.ranges)
	*r = pooledReply{FetchReply: wire.FetchReply{Partitions: r.Partitions[:0]}, ranges: r.ranges[:0]}
	replyPool.Put(r)
}

// LeaderHint returns the leader to name beside err, so that a client need not ask for metadata first.
func LeaderHint(err error, topic *metadata.Topic, index int32) (id, epoch int32) {
	if topic != nil && (errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, kerr.FencedLeaderEpoch)) {
		if p := topic.Partition(index); p != nil {
			return p.Leader, p.LeaderEpoch
		}
	}
	return -1, -1
}

// DescribeBroker returns how the clients of a listener reach a broker, if it is alive and has that listener.
func DescribeBroker(broker *metadata.Broker, listener string) (described kmsg.MetadataResponseBroker, ok bool) {
	if broker == nil || broker.Fenced {
		return described, false
	}
	endpoint, ok := broker.Endpoint(listener)
	described = kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: endpoint.Host, Port: endpoint.Port}
	if broker.Rack != "" {
		described.Rack = &broker.Rack
	}
	return described, ok
}
