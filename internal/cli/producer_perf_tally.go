package cli

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const megabyte = 1 << 20

// sendSpan sums up the records that were stored since a time.
type sendSpan struct {
	start                        time.Time
	records, bytes, sumMs, maxMs int64
	byMs                         map[int64]int64 // how many records took so long
}

func newSendSpan(start time.Time) *sendSpan { return &sendSpan{start: start, byMs: map[int64]int64{}} }

func (p *sendSpan) add(sizeBytes int, latencyMs int64) {
	p.records++
	p.bytes += int64(sizeBytes)
	p.sumMs, p.maxMs = p.sumMs+latencyMs, max(p.maxMs, latencyMs)
	p.byMs[latencyMs]++
}

func (p *sendSpan) percentileMs(fraction float64) int64 {
	rank := int64(fraction * float64(p.records))
	for _, ms := range slices.Sorted(maps.Keys(p.byMs)) {
		if rank -= p.byMs[ms]; rank < 0 {
			return ms
		}
	}
	return p.maxMs
}

// rates returns the records and megabytes a second, and the mean and greatest latency.
func (p *sendSpan) rates() []any {
	seconds := time.Since(p.start).Seconds()
	return []any{float64(p.records) / seconds, float64(p.bytes) / megabyte / seconds, float64(p.sumMs) / float64(max(p.records, 1)), float64(p.maxMs)}
}

func (p *sendSpan) summary(what string) string {
	return fmt.Sprintf("%d %s sent, ", p.records, what) + fmt.Sprintf("%f records/sec (%.2f MB/sec), %.2f ms avg latency, %.2f ms max latency, ", p.rates()...) +
		fmt.Sprintf("%d ms 50th, %d ms 95th, %d ms 99th, %d ms 99.9th.", p.percentileMs(.5), p.percentileMs(.95), p.percentileMs(.99), p.percentileMs(.999))
}

// sendTally counts and prints what a producer's callbacks report.
type sendTally struct {
	session  *session
	warmup   int64
	interval time.Duration
	failed   atomic.Int64

	mu                  sync.Mutex
	all, window, steady *sendSpan // steady is nil until the warm-up is over
	failure             error
}

func newSendTally(s *session, warmup int64, interval time.Duration) *sendTally {
	now := time.Now()
	return &sendTally{session: s, warmup: warmup, interval: interval, all: newSendSpan(now), window: newSendSpan(now)}
}

func (t *sendTally) done(record *kgo.Record, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.failed.Add(1)
		t.failure = err
		return
	}
	now := time.Now()
	latencyMs := now.Sub(record.Timestamp).Milliseconds()
	if t.warmup > 0 && t.all.records == t.warmup {
		t.steady = newSendSpan(record.Timestamp)
	}
	for _, span := range [...]*sendSpan{t.all, t.window, t.steady} {
		if span != nil {
			span.add(len(record.Value), latencyMs)
		}
	}
	if now.Sub(t.window.start) >= t.interval {
		t.session.printf("%d records sent, ", t.window.records)
		t.session.printf("%.1f records/sec (%.2f MB/sec), %.1f ms avg latency, %.1f ms max latency.\n", t.window.rates()...)
		_ = t.session.out.Flush() // the last one has the error
		t.window = newSendSpan(now)
	}
}

func (t *sendTally) finish() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.session.printf("%s\n", t.all.summary("records"))
	if t.steady != nil {
		t.session.printf("%s\n", t.steady.summary("steady state records"))
	}
	if t.failure != nil {
		return fmt.Errorf("stopped, since %d records were not stored: %w", t.failed.Load(), t.failure)
	}
	return nil
}
