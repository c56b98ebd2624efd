package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/vfs"
)

func TestAllBackgroundWorkCanRunAtOnce(t *testing.T) {
	const target = "/other"
	r := newRig(t, Config{SegmentBytes: 600, IndexIntervalBytes: 1})
	truth := newRig(t, Config{})
	r.must(vfs.MkdirSynced(r.disk, target))
	r.put("first=1")
	truth.put("first=1")
	moving := r.NewCopy(target)

	var isDone atomic.Bool
	var running sync.WaitGroup
	stop := func() { isDone.Store(true); running.Wait() }
	defer stop()
	for name, work := range map[string]func() error{
		"cleaning":  func() error { return r.Clean(r.round(0)) },
		"retention": func() error { return r.Expire(Retention{Age: -1, SizeBytes: 1500}, testNow) },
		"scrub":     func() error { return r.Scrub(unpaced) },
		"move":      func() error { _, _, err := moving.Advance(unpaced); return err },
		"checkpoints": func() error {
			pending := r.Prepare(testNow)
			defer r.Confirm(pending)
			r.stored = pending.Checkpoint
			return r.Sync()
		},
		"reading": func() error {
			_, _, err := r.read(ReadRequest{Offset: r.StartOffset(), Limit: math.MaxInt64, MaxBytes: 1000})
			return err
		},
	} {
		running.Go(func() {
			for ; !isDone.Load(); runtime.Gosched() {
				if err := work(); err != nil && !errors.Is(err, ErrGone) && !errors.Is(err, kerr.OffsetOutOfRange) {
					t.Errorf("%s: %v", name, err)
					return
				}
			}
		})
	}
	for i := range 300 {
		pair := fmt.Sprintf("%d=%d", i%17, i)
		r.put(pair)
		truth.put(pair)
		if r.SetHighWatermark(r.EndOffset()); i%20 == 0 {
			r.put("0=never committed")
			r.must(r.Truncate(r.HighWatermark()))
		}
		r.must(r.Sync())
		runtime.Gosched()
	}
	stop()
	r.must(r.Damage())
	want := fmt.Sprint(truth.tableFrom(r.StartOffset()))
	equal(t, "table", fmt.Sprint(r.table()), want)
	equal(t, "after a power cut", fmt.Sprint(r.on(r.disk.Crash(1), r.stored).table()), want)

	checkpoint, err := moving.Finish(testNow)
	r.must(err)
	moved, err := Open(Options{Files: vfs.NewCache(r.disk.Crash(0), 2), Dir: target, TopicID: testTopic, Checkpoint: checkpoint, Owner: r})
	r.must(err)
	equal(t, "the copy", bytes.Equal((&rig{Log: moved, t: t}).contents(), r.contents()), true)
}

func TestAReplyOnItsWayOutOutlastsAMove(t *testing.T) {
	r := newRig(t, Config{})
	r.put("a=1")
	found, err := r.Read(ReadRequest{Limit: 1, MaxBytes: 1000})
	r.must(err)
	r.Discard()
	r.must(r.disk.Rename(testDir, "/data/trash"))
	if _, err = found.AppendTo(nil); vfs.ReplacesOpenFiles {
		r.must(err)
	} else {
		r.refused(err, ErrGone)
	}
}
