//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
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

// worker is one client machine.
type worker struct {
	*round
	*rand.Rand
	party   party
	session string
	// keys counts the writes to table, and predecessor is the member that its last session was.
	keys        int
	predecessor *identity
}

func (w *worker) rest(d time.Duration) bool { return sleep(w.working, w.pace.stretch(d)) }

func (w *worker) newID(kind string) string { return fmt.Sprint(kind, w.lastID.Add(1)) }

func (w *worker) fail(what string, err error) {
	w.note("%s of client %d: %s: %v", w.session, w.party, what, err)
}

func (w *worker) options(more ...kgo.Opt) []kgo.Opt {
	var seeds []string
	for _, s := range w.sites {
		seeds = append(seeds, s.gates()...)
	}
	return append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.WithContext(w.ctx), kgo.ClientID(w.session), client.ForgetDeadBrokers(), kgo.AlwaysRetryEOF(),
		kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return w.party.dialer(ctx, address) }),
		kgo.RequestTimeoutOverhead(clientTimeout), kgo.ProduceRequestTimeout(clientTimeout), kgo.RetryBackoffFn(func(int) time.Duration { return 40 * time.Millisecond }),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.MetadataMaxAge(time.Second), kgo.DisableClientMetrics(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
		kgo.ProducerOnDataLossDetected(func(topic string, partition int32) {
			w.alarmOfLoss("the producer %s was told that %s-%d has lost its records", w.session, topic, partition)
		}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(300 * time.Millisecond), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.SessionTimeout(sessionTimeout), kgo.RebalanceTimeout(sessionTimeout), kgo.HeartbeatInterval(150 * time.Millisecond),
	}, more...)
}

func (w *worker) connect(more ...kgo.Opt) *kgo.Client {
	made, err := kgo.NewClient(w.options(more...)...)
	if err != nil {
		panic(err) // the options are constant
	}
	return made
}

// newSend returns a write to any partition of a topic.
func (w *worker) newSend(topic rig.Topic, txn string) history.Send {
	return history.Send{
		Producer: w.session, Txn: txn, Log: history.Log{Topic: topic.Name, Partition: w.Int32N(topic.Partitions)},
		Record: history.Record{ID: w.newID("r")}, At: w.now(),
	}
}

// newTableSend sets or deletes one of the worker's latest keys. Older keys are left for good, so no error is covered up.
func (w *worker) newTableSend(txn string) history.Send {
	w.keys++
	send, key := w.newSend(tableTopic, txn), w.keys/3+w.IntN(8)
	send.Key, send.Tombstone, send.Log.Partition = fmt.Sprint("k", w.party, "-", key), w.IntN(5) < 2, int32(key)%tableTopic.Partitions
	return send
}

// send records a write once its outcome is known, and then calls done. Any failure may follow a try that was stored.
func (w *worker) send(producer *kgo.Client, send history.Send, done func(error)) {
	record := &kgo.Record{Topic: send.Log.Topic, Partition: send.Log.Partition, Value: valueOf(send.ID)}
	if send.Key != "" {
		record.Key = []byte(send.Key)
	}
	if send.Tombstone {
		record.Value, record.Headers = nil, []kgo.RecordHeader{{Key: send.ID}}
	}
	producer.Produce(w.ctx, record, func(record *kgo.Record, err error) {
		if send.Outcome = history.Unknown; err == nil {
			send.Outcome, send.Offset = history.Done, record.Offset
		}
		w.record(func(h *history.History) { h.Sends = append(h.Sends, send) })
		done(err)
	})
}

// valueOf follows an id with bytes that depend on it, so that any change shows.
func valueOf(id string) []byte {
	sum := crc32.ChecksumIEEE([]byte(id))
	return fmt.Append(nil, id, " ", strings.Repeat(fmt.Sprintf("%08x", sum), 1+int(sum%8)))
}

func recordOf(r *kgo.Record) history.Record {
	id, _, _ := strings.Cut(string(r.Value), " ")
	if r.Value == nil && len(r.Headers) == 1 {
		id = r.Headers[0].Key
	} else if string(valueOf(id)) != string(r.Value) {
		id = fmt.Sprintf("%q", r.Value)
	}
	return history.Record{ID: id, Key: string(r.Key), Tombstone: r.Value == nil, Offset: r.Offset}
}

// poll waits a moment for records, and records them as describe has it.
func (w *worker) poll(fetch func(context.Context) kgo.Fetches, wait time.Duration, describe func(*history.Poll)) []*kgo.Record {
	ctx, cancel := context.WithTimeout(w.ctx, wait)
	defer cancel()
	fetches := fetch(ctx)
	fetches.EachError(func(topic string, partition int32, err error) {
		if _, isLoss := errors.AsType[*kgo.ErrDataLoss](err); isLoss {
			w.alarmOfLoss("the consumer %s was told: %v", w.session, err)
		} else if !errors.Is(err, ctx.Err()) {
			w.fail(fmt.Sprint("polling ", topic, "-", partition), err)
		}
	})
	records := fetches.Records()
	for _, r := range records {
		poll := history.Poll{Log: history.Log{Topic: r.Topic, Partition: r.Partition}, Record: recordOf(r), At: w.now()}
		describe(&poll)
		w.record(func(h *history.History) { h.Polls = append(h.Polls, poll) })
	}
	return records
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
