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
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/faults/history"
)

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

func (w *worker) rest(d time.Duration) bool { return flow.Pause(w.working, w.pace.stretch(d)) }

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
