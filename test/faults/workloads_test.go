//go:build linux

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/faults/history"
)

const (
	clientTimeout  = 700 * time.Millisecond
	sessionTimeout = 1500 * time.Millisecond
)

var (
	smallSegments = map[string]string{"internal.segment.bytes": "8192", "index.interval.bytes": "512"}

	// The idempotent producer writes plain, which the groups read, and one of them turns into derived.
	plainTopic   = rig.Topic{Name: "plain", Partitions: 3, Config: smallSegments}
	derivedTopic = rig.Topic{Name: "derived", Partitions: 2, Config: smallSegments}
	// Transactions both read and write ledger.
	ledgerTopic = rig.Topic{Name: "ledger", Partitions: 2, Config: smallSegments}
	// Keys are set and deleted in table, with and without transactions.
	tableTopic = rig.Topic{Name: "table", Partitions: 2, Config: map[string]string{
		"cleanup.policy": "compact", "internal.segment.bytes": "16384", "segment.ms": "300", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "100",
	}}
	// scratch is deleted and made again. It is also the one that syncs each write.
	scratchTopic = rig.Topic{Name: "scratch", Partitions: 1, Config: map[string]string{"internal.segment.bytes": "8192", "flush.messages": "1"}}
)

// workloads are a round's clients.
type workloads struct {
	// names are those under which progress is counted.
	names   []string
	clients []party
	// working ends when the clients are to finish what they have begun.
	working context.Context
	finish  context.CancelFunc
	running sync.WaitGroup
	lastID  atomic.Int64

	scratch atomic.Pointer[metadata.Topic]
	// operating is held to change scratch, or the roles of a pair.
	operating sync.Mutex
}

func (r *round) createTopics() bool {
	r.workloads = &workloads{}
	for _, topic := range []rig.Topic{plainTopic, derivedTopic, ledgerTopic, tableTopic} {
		r.create(topic)
	}
	r.scratch.Store(r.create(scratchTopic))
	for kind, name := range []string{protocol.OffsetsTopic, protocol.TransactionTopic} {
		r.operate("having "+name+" compacted often", func(v *view) kmsg.Request {
			const setting = "internal.segment.bytes"
			if topic := v.Topic(name); topic == nil {
				return &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: int8(kind), CoordinatorKey: "any"}
			} else if topic.Config[setting] != "" {
				return nil
			}
			return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: setting, Value: new("8192")}},
			}}}
		})
	}
	return r.ctx.Err() == nil
}

func (r *round) startWorkloads() {
	r.working, r.finish = context.WithCancel(r.ctx)
	r.start(1, (*worker).produce, "sends to plain-0", "sends to plain-1", "sends to plain-2", "sends to table-0", "sends to table-1")
	r.start(1, (*worker).produceWithoutRetries, "sends to scratch")
	r.start(2, (*worker).transact, "transactions")
	r.start(2, (*worker).transform, "transformations")
	r.start(2, (*worker).consumeClassic, "commits of classic")
	r.start(2, (*worker).consumeModern, "commits of consumer")
	r.start(1, (*worker).watchLatestOffset, "latest offsets")
	r.start(1, (*worker).watchCommittedOffset, "committed offsets")
}

// start has n workers run one session after another.
func (r *round) start(n int, session func(*worker), names ...string) {
	r.names = append(r.names, names...)
	for range n {
		w := &worker{round: r, party: party(-2 - len(r.clients))}
		w.Rand = rand.New(rand.NewPCG(r.seed, uint64(-w.party)))
		r.clients = append(r.clients, w.party)
		r.running.Go(func() {
			for w.rest(20 * time.Millisecond) {
				w.session = w.newID("s")
				session(w)
			}
		})
	}
}

func (r *round) stopWorkloads() {
	r.finish()
	var hasEnded atomic.Bool
	go func() { r.running.Wait(); hasEnded.Store(true) }()
	r.await("finishing", func() error {
		if !hasEnded.Load() {
			return errors.New("a client is stuck")
		}
		return nil
	})
	r.running.Wait()
}

// produce is an idempotent producer with acks=all.
func (w *worker) produce() {
	producer := w.connect()
	var pending sync.WaitGroup
	for w.rest(20 * time.Millisecond) {
		for _, send := range []history.Send{w.newSend(plainTopic, ""), w.newTableSend("")} {
			pending.Add(1)
			w.send(producer, send, func(err error) {
				defer pending.Done()
				if err != nil {
					w.fail("sending", err)
					return
				}
				w.count("sends to " + send.Log.String())
			})
		}
	}
	_ = producer.Flush(w.ctx) // fails only once the round has stalled
	producer.Close()
	pending.Wait()
}
