package ecosystem

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

// feed emits the items 0, 1, 2 and so on at a steady pace, so that every fault meets work in progress.
type feed struct {
	emitted atomic.Int64
	stop    func()
}

func startFeed(t *testing.T, emit func(item int) error) *feed {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	f := &feed{stop: func() { cancel(); running.Wait() }}
	t.Cleanup(f.stop)
	running.Go(func() {
		for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
			if err := emit(f.count()); err != nil {
				t.Errorf("emitting item %d: %v", f.count(), err)
				return
			}
			f.emitted.Add(1)
		}
	})
	return f
}

func (f *feed) count() int { return int(f.emitted.Load()) }

// follow reads a topic's committed records until the test ends. It returns a function that gives their values so far.
func (c cluster) follow(topic string) func() []string {
	client := rig.NewClient(c.t, c.Addrs(), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	var (
		reading sync.WaitGroup
		mu      sync.Mutex
		values  []string
	)
	c.t.Cleanup(reading.Wait)
	reading.Go(func() {
		for c.t.Context().Err() == nil {
			client.PollFetches(c.t.Context()).EachRecord(func(r *kgo.Record) {
				mu.Lock()
				defer mu.Unlock()
				values = append(values, string(r.Value))
			})
		}
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(values)
	}
}

// items returns the text of the items 0 to count-1.
func items(count int, text func(item int) string) []string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = text(i)
	}
	return texts
}

// containsAll returns an error that names the first wanted value that is missing.
func containsAll(got, want []string) error {
	present := map[string]bool{}
	for _, value := range got {
		present[value] = true
	}
	for _, value := range want {
		if !present[value] {
			return fmt.Errorf("%q is missing among %d values", value, len(got))
		}
	}
	return nil
}

// expectSame fails the test unless the values are the same, in the same order.
func expectSame(t *testing.T, what string, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Errorf("%s: value %d of %d is %q, want %q of %d", what, i, len(got), got[i], want[i], len(want))
			return
		}
	}
	if len(got) != len(want) {
		t.Errorf("%s: %d values, want %d", what, len(got), len(want))
	}
}

func sorted(values []string) []string { return slices.Sorted(slices.Values(values)) }
