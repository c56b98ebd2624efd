package commitlog

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
)

func TestRetentionDeletesWholeCommittedSegments(t *testing.T) {
	r := newRig(t, Config{SegmentBytes: 2 * filledBytes})
	r.fill(8, 0) // with the timestamps 1000 to 1007
	expire := func(retention Retention, nowMs int64) int64 {
		r.must(r.Expire(retention, time.UnixMilli(nowMs)))
		return r.StartOffset()
	}
	r.SetHighWatermark(3)
	equal(t, "without limits", expire(Retention{Age: -1, SizeBytes: -1}, 9000), 0)
	equal(t, "short of the high watermark", expire(Retention{}, 9000), 2)
	r.SetHighWatermark(8)
	equal(t, "by size, never to less", expire(Retention{Age: -1, SizeBytes: 3 * filledBytes}, 0), 4)
	equal(t, "as its newest record comes of age", expire(Retention{Age: time.Second, SizeBytes: -1}, 2005), 4)
	equal(t, "just after", expire(Retention{Age: time.Second, SizeBytes: -1}, 2006), 6)
	equal(t, "the active segment too", expire(Retention{Age: time.Second, SizeBytes: -1}, 9000), 8)
	equal(t, "size", r.SizeBytes(), 0)
	equal(t, "end after a power cut", r.on(r.disk.Crash(0), nil).EndOffset(), 8)
}

func TestRecordsWithoutTimestampsAgeFromTheirArrival(t *testing.T) {
	r := newRig(t, Config{})
	r.append(build(batch.NoProducer, 1, batch.NoTimestamp), 0)
	r.SetHighWatermark(1)
	r.must(r.Expire(Retention{Age: time.Hour, SizeBytes: -1}, testNow))
	equal(t, "start", r.StartOffset(), 0)
	r.must(r.Expire(Retention{Age: time.Hour, SizeBytes: -1}, testNow.Add(2*time.Hour)))
	equal(t, "start", r.StartOffset(), 1)
}

func TestAnIdleSegmentRollsByItsArrivalNotItsTimestamps(t *testing.T) {
	r := newRig(t, Config{SegmentAge: time.Hour})
	r.fill(1, 0)
	for _, step := range []struct {
		later    time.Duration
		segments int
	}{{time.Minute, 1}, {2 * time.Hour, 2}, {4 * time.Hour, 2}} {
		r.must(r.RollIdle(testNow.Add(step.later)))
		equal(t, "segments", len(r.segments), step.segments)
	}
}

func TestARangeWhoseAbortsWereDeletedIsNotServedAsCommitted(t *testing.T) {
	r := newRig(t, Config{})
	r.putInTransaction(1, 0, "a=aborted")
	r.end(batch.Marker{ProducerID: 1})
	r.closeAll()
	found, err := r.Read(ReadRequest{Limit: 2, MaxBytes: 1000})
	r.must(err)
	r.must(r.AdvanceStart(2))
	_, err = r.Aborted(0, found.NextOffset())
	r.refused(err, kerr.OffsetOutOfRange)
}
