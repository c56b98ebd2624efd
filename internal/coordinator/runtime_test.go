package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// store is the simplest machine: the last value of each key.
type store struct {
	values   map[string]string
	timer    Timer
	onReplay func()
}

func (m *store) Start(*Step) {}

func (m *store) Replay(record Record) error {
	m.onReplay()
	if string(record.Key) == "damaged" {
		return errors.New("damaged")
	}
	switch {
	case record.Marker != nil:
		m.values["history"] += fmt.Sprintf("end %d;", record.Marker.ProducerID)
	case record.Producer != nil:
		m.values["history"] += fmt.Sprintf("%s by %d;", record.Key, record.Producer.ID)
	default:
		m.values[string(record.Key)] = string(record.Value)
	}
	return nil
}

const commitTimeout = 5 * time.Second

type fixture struct {
	*Runtime[*store]
	t         *testing.T
	partition *testPartition
	onReplay  func()
	sent      chan any
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, partition: newTestPartition(), onReplay: func() {}, sent: make(chan any, 8)}
	f.Runtime = New(Options[*store]{
		NewMachine: func() *store { return &store{values: map[string]string{}, onReplay: f.onReplay} },
		Settings:   func() Settings { return Settings{CommitTimeout: commitTimeout, Codec: batch.Snappy} },
		Send: func(_ context.Context, request any, _ int32) func(*store, *Step) {
			f.sent <- request
			return func(_ *store, step *Step) { step.Write(Record{Key: []byte("sent"), Value: []byte("yes")}) }
		},
	})
	t.Cleanup(f.Close)
	f.Lead(0, f.partition, 1)
	return f
}

// inBubble runs a test on a clock of its own, where synctest.Wait shows that a request is still waiting.
func inBubble(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) { test(newFixture(t)) })
}

// request is a call in flight. It yields the answer, or the name of the error.
type request chan string

func (f *fixture) start(event func(*store, *Step, Reply[string])) request {
	r := make(request, 1)
	go func() {
		answer, err := Await(f.t.Context(), f.Runtime, 0, event)
		if kind, ok := errors.AsType[*kerr.Error](err); ok {
			answer = kind.Message
		}
		r <- answer
	}()
	synctest.Wait()
	return r
}

func (f *fixture) put(key, value string) request {
	return f.start(func(_ *store, step *Step, reply Reply[string]) {
		step.Write(Record{Key: []byte(key), Value: []byte(value)})
		reply.Send(step, "ok")
	})
}

func (f *fixture) get(key string) request {
	return f.start(func(m *store, step *Step, reply Reply[string]) { reply.Send(step, m.values[key]) })
}

func (f *fixture) expect(r request, want string) {
	f.t.Helper()
	if got := <-r; got != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
}

func (f *fixture) expectWaiting(requests ...request) {
	f.t.Helper()
	synctest.Wait()
	for _, r := range requests {
		if len(r) > 0 {
			f.t.Fatalf("answered %q too early", <-r)
		}
	}
}

func (f *fixture) appendBehindItsBack(producer batch.Producer, key, value string) {
	b, err := batch.Build(nil, producer, batch.None, []batch.Record{{Key: []byte(key), Value: []byte(value)}})
	if err == nil {
		_, err = f.partition.AppendInternal(b, 1)
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

func TestWritesAndReadsWaitForTheHighWatermark(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.partition.hold()
		write, read := f.put("k", "v"), f.get("k")
		f.expectWaiting(write, read)
		f.partition.release()
		f.expect(write, "ok")
		f.expect(read, "v")
	})
}

func TestAReplyKeptFromAnEarlierEventWaitsForTheRecordsOfTheLater(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.partition.hold()
		kept := f.start(func(m *store, step *Step, reply Reply[string]) {
			step.Schedule(&m.timer, time.Second, func(step *Step) {
				reply.Send(step, "fired")
				step.Write(Record{Key: []byte("k"), Value: []byte("v")})
			})
		})
		time.Sleep(2 * time.Second)
		f.expectWaiting(kept)
		f.partition.release()
		f.expect(kept, "fired")
	})
}

func TestANewLeaderServesNothingUntilItsTailIsCommitted(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.partition.hold()
		write := f.put("k", "v")
		f.Lead(0, f.partition, 2)
		f.expect(write, "NOT_COORDINATOR")
		read := f.get("k")
		f.expectWaiting(read)
		f.partition.release()
		f.expect(read, "v")
	})
}

func TestAWriteThatTimedOutIsNotReadUntilItCommits(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.partition.hold()
		f.expect(f.put("k", "v"), "COORDINATOR_NOT_AVAILABLE")
		f.expect(f.get("k"), "COORDINATOR_NOT_AVAILABLE")
		f.partition.release()
		f.expect(f.get("k"), "v")
	})
}

func TestAFailedAppendIsForgottenWithAllThatFollowedIt(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.expect(f.put("k", "kept"), "ok")
		outcome := make(chan error)
		f.partition.beforeNextAppend(func() error { return <-outcome })
		lost, read, queued := f.put("k", "lost"), f.get("k"), f.put("other", "lost")
		outcome <- kerr.NotEnoughReplicas
		f.expect(lost, "COORDINATOR_NOT_AVAILABLE")
		f.expect(queued, "NOT_COORDINATOR")
		if got := <-read; !strings.Contains(got, "COORDINATOR") {
			f.t.Fatalf("read %q", got)
		}
		f.expect(f.get("k"), "kept")
		f.expect(f.get("other"), "")
	})
}

func TestRecordsFromElsewhereCauseAReload(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.appendBehindItsBack(batch.NoProducer, "other", "v")
		f.expect(f.put("k", "v"), "COORDINATOR_NOT_AVAILABLE")
		f.expect(f.get("other"), "v")
	})
}

func TestConcurrentWritesShareABatch(t *testing.T) {
	inBubble(t, func(f *fixture) {
		outcome := make(chan error)
		f.partition.beforeNextAppend(func() error { return <-outcome })
		var writes []request
		for i := range 20 {
			writes = append(writes, f.put("k", strconv.Itoa(i)))
		}
		outcome <- nil
		for _, write := range writes {
			f.expect(write, "ok")
		}
		if f.partition.appends != 2 {
			f.t.Errorf("took %d appends", f.partition.appends)
		}
		f.Lead(0, f.partition, 2)
		f.expect(f.get("k"), "19")
	})
}

func TestALargeStepIsSplitOnlyWhereItCuts(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.expect(f.start(func(_ *store, step *Step, reply Reply[string]) {
			for i := range 6 {
				step.Write(Record{Key: []byte("k"), Value: make([]byte, batchTargetBytes)})
				if i == 1 {
					step.Cut()
				}
			}
			reply.Send(step, "ok")
		}), "ok")
		if f.partition.appends != 2 {
			f.t.Errorf("took %d appends", f.partition.appends)
		}
	})
}

func TestRequestsWaitBrieflyForALoad(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.expect(f.put("k", "v"), "ok")
		proceed := make(chan struct{})
		f.onReplay = func() { <-proceed }
		f.Lead(0, f.partition, 2)
		f.expect(f.get("k"), "COORDINATOR_LOAD_IN_PROGRESS")

		f.Post(func(m *store, step *Step) {
			step.Write(Record{Key: []byte("k"), Value: []byte(m.values["k"] + ", posted")})
		})
		read := f.get("k")
		f.expectWaiting(read)
		close(proceed)
		f.expect(read, "v, posted")
	})
}

func TestALogThatCannotBeReplayedIsNotServed(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.appendBehindItsBack(batch.NoProducer, "damaged", "v")
		f.Lead(0, f.partition, 2)
		f.expect(f.get("k"), "COORDINATOR_NOT_AVAILABLE")
	})
}

func TestResigningEndsWaitsAndTimers(t *testing.T) {
	inBubble(t, func(f *fixture) {
		kept := f.start(func(m *store, step *Step, _ Reply[string]) {
			step.Schedule(&m.timer, time.Second, func(*Step) { f.t.Error("the timer fired") })
		})
		f.Resign(0)
		f.expect(kept, "NOT_COORDINATOR")
		f.expect(f.get("k"), "NOT_COORDINATOR")
		time.Sleep(time.Minute)
	})
}

func TestAnIdlePartitionHasNoGoroutine(t *testing.T) {
	f := newFixture(t)
	_, err := Call(t.Context(), f.Runtime, 0, func(m *store, step *Step) bool {
		step.Write(Record{Key: []byte("k"), Value: []byte("v")})
		step.Schedule(&m.timer, time.Hour, func(*Step) {})
		return true
	})
	if err != nil {
		t.Fatal(err)
	}
	goleak.VerifyNone(t)
}

func TestAcknowledgedWritesSurviveFailedAppends(t *testing.T) {
	f := newFixture(t)
	var writers sync.WaitGroup
	want := map[string]string{}
	for w := range 8 {
		for i := range 200 {
			want[fmt.Sprint(w, "/", i)] = "v"
		}
		writers.Go(func() {
			for i := 0; i < 200; {
				_, err := Call(context.Background(), f.Runtime, 0, func(_ *store, step *Step) bool {
					step.Write(Record{Key: fmt.Append(nil, w, "/", i), Value: []byte("v")})
					return true
				})
				if err != nil {
					continue
				}
				if i++; i == 20*(w+1) {
					f.partition.beforeNextAppend(func() error { return kerr.NotEnoughReplicas })
				}
			}
		})
	}
	writers.Wait()
	f.Lead(0, f.partition, 2)
	for {
		got, err := Call(t.Context(), f.Runtime, 0, func(m *store, _ *Step) map[string]string { return maps.Clone(m.values) })
		if errors.Is(err, kerr.CoordinatorLoadInProgress) {
			continue
		}
		if err != nil || !maps.Equal(got, want) {
			t.Fatalf("loaded %d of %d values, %v", len(got), len(want), err)
		}
		return
	}
}

func TestPartitionForIsKafkas(t *testing.T) {
	// Java's hashes of these are 0, 103, -1906497762, 1772899 and the least int32.
	for key, want := range map[string]int32{"": 0, "g": 3, "my-group": 12, "😀": 49, "polygenelubricants": 0} {
		if got := PartitionFor(key, 50); got != want {
			t.Errorf("%q: got %d, want %d", key, got, want)
		}
	}
}

func TestARequestLeavesOnlyOnceItsRecordsAreCommitted(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.partition.hold()
		f.expect(f.start(func(_ *store, step *Step, reply Reply[string]) {
			step.Write(Record{Key: []byte("k"), Value: []byte("v")})
			step.Request("work")
			reply.Send(step, "ok")
		}), "COORDINATOR_NOT_AVAILABLE")
		time.Sleep(3 * commitTimeout)
		if len(f.sent) > 0 {
			f.t.Fatal("the request left before the commit")
		}
		f.partition.release()
		<-f.sent
		synctest.Wait()
		f.expect(f.get("sent"), "yes")
	})
}

func TestTransactionsAreStoredInBatchesOfTheirOwnAndCheckedFirst(t *testing.T) {
	inBubble(t, func(f *fixture) {
		marker := batch.Marker{ProducerID: 1, ProducerEpoch: 3, Commit: true}
		write := func(records ...Record) error {
			check := func(log *commitlog.Log, _ int32) error { return log.CheckMarker(marker, 2) }
			return WriteChecked(f.t.Context(), f.Runtime, 0, check, func(_ *store, step *Step) {
				for _, record := range records {
					step.Write(record)
				}
			})()
		}
		one, two := &batch.Producer{ID: 1, Epoch: 2}, &batch.Producer{ID: 2}
		if err := write(Record{Key: []byte("a"), Producer: one}, Record{Key: []byte("b"), Producer: two},
			Record{Key: []byte("k"), Value: []byte("v")}, Record{Marker: new(marker)}); err != nil {
			f.t.Fatal(err)
		}
		marker.ProducerEpoch--
		if err := write(Record{Marker: &marker}); !errors.Is(err, kerr.InvalidProducerEpoch) {
			f.t.Fatalf("an old marker: %v", err)
		}
		f.expect(f.get("history"), "a by 1;b by 2;end 1;")
		f.Lead(0, f.partition, 2)
		f.expect(f.get("history"), "a by 1;b by 2;end 1;")
		f.expect(f.get("k"), "v")
	})
}

func TestAPanicInAnEventEndsItsRequestAndReloadsTheMachine(t *testing.T) {
	inBubble(t, func(f *fixture) {
		func() {
			defer func() {
				if cause := recover(); cause != "a bug" {
					f.t.Errorf("the caller got %v", cause)
				}
			}()
			_, _ = Call(f.t.Context(), f.Runtime, 0, func(m *store, _ *Step) bool {
				m.values["key"] = "half done"
				panic("a bug")
			})
		}()
		f.expect(f.get("key"), "")
	})
}
