package commitlog

import (
	"bytes"
	"errors"
	"math"
	"os"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

const testDir = "/data/topic-0"

var (
	testTopic = protocol.UUID{1}
	testNow   = time.Now()
)

// tester is what *testing.T and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig is a log on a crashable disk, and its owner.
type rig struct {
	*Log
	t          tester
	disk       *vfs.Mem
	settings   Config
	standalone bool
	stored     Checkpoint
	failures   []error
}

func (r *rig) Dirty(time.Duration) {}
func (r *rig) Damaged()            {}
func (r *rig) Admit() error        { return nil }
func (r *rig) Failed(err error)    { r.failures = append(r.failures, err) }

func newRig(t tester, config Config) *rig {
	r := &rig{t: t, disk: vfs.NewMem(), settings: config}
	r.must(vfs.MkdirSynced(r.disk, "/data"))
	r.must(r.reopen(r.disk))
	return r
}

// reopen opens the log on a disk, and forgets the old one as a crash would.
func (r *rig) reopen(disk *vfs.Mem) error {
	options := Options{Files: vfs.NewCache(disk, 2), Dir: testDir, TopicID: testTopic, Config: r.settings}
	if !r.standalone {
		options.Owner, options.Checkpoint = r, r.stored
	}
	log, err := Open(options)
	if r.disk = disk; err == nil {
		r.Log = log
	}
	return err
}

// on returns a second rig, on what a crash left of this one's disk.
func (r *rig) on(disk *vfs.Mem, stored Checkpoint) *rig {
	r.t.Helper()
	other := &rig{t: r.t, settings: r.settings, standalone: r.standalone, stored: stored}
	if _, err := TakeSurvey(disk, testDir); errors.Is(err, ErrNoIdentity) && stored == nil && !r.standalone {
		r.must(disk.RemoveAll(testDir)) // as an owner does with a log that it never vouched for
		r.must(disk.SyncDir("/data"))
	}
	r.must(other.reopen(disk))
	return other
}

func (r *rig) checkpoint() {
	r.t.Helper()
	pending := r.Prepare(testNow)
	r.must(r.Sync())
	r.Confirm(pending)
	r.stored = pending.Checkpoint
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("unexpected error: %v", err)
	}
}

func (r *rig) refused(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) append(b batch.Batch, epoch int32) Appended {
	r.t.Helper()
	appended, err := r.Append(b, epoch, testNow)
	r.must(err)
	return appended
}

// fill appends batches of one record of 100 bytes.
func (r *rig) fill(count int, epoch int32) {
	r.t.Helper()
	for range count {
		r.append(build(batch.NoProducer, 100, 1000+r.EndOffset()), epoch)
	}
}

func (r *rig) end(marker batch.Marker) {
	r.t.Helper()
	_, err := r.AppendInternal(batch.BuildMarker(marker, 1), max(r.LastEpoch(), 0), testNow)
	r.must(err)
}

func (r *rig) read(req ReadRequest) ([]byte, int64, error) {
	found, err := r.Read(req)
	if err != nil {
		return nil, 0, err
	}
	batches, err := found.AppendTo(nil)
	return batches, found.NextOffset(), err
}

// contents returns every batch from the start offset on.
func (r *rig) contents() []byte {
	r.t.Helper()
	var all []byte
	for offset := r.StartOffset(); offset < r.EndOffset(); {
		batches, next, err := r.read(ReadRequest{Offset: offset, Limit: math.MaxInt64, MaxBytes: math.MaxInt32})
		r.must(err)
		if next <= offset {
			r.t.Fatalf("a read at %d of a log that ends at %d got nothing", offset, r.EndOffset())
		}
		all, offset = append(all, batches...), next
	}
	return all
}

// edit changes a file behind the log's back.
func (r *rig) edit(name string, change func(content []byte) []byte) {
	r.t.Helper()
	content, err := vfs.ReadFile(r.disk, name)
	r.must(err)
	file, err := r.disk.OpenFile(name, os.O_RDWR|os.O_TRUNC)
	r.must(err)
	_, err = file.WriteAt(change(content), 0)
	r.must(errors.Join(err, file.Close()))
}

func flip(position int) func([]byte) []byte {
	return func(content []byte) []byte {
		content[position] ^= 1
		return content
	}
}

// count counts the calls of a kind on a disk from now on.
func count(disk *vfs.Mem, kind vfs.Op) *int {
	calls := new(int)
	disk.SetFault(func(op vfs.Op, _ string) error {
		if op == kind {
			*calls++
		}
		return nil
	})
	return calls
}

func failing(kind vfs.Op, err error) vfs.Fault {
	return func(op vfs.Op, _ string) error {
		if op == kind {
			return err
		}
		return nil
	}
}

// build returns a batch with one record for each timestamp.
func build(producer batch.Producer, valueBytes int, timestamps ...int64) batch.Batch {
	var records []batch.Record
	for _, timestamp := range timestamps {
		records = append(records, batch.Record{Timestamp: timestamp, Value: bytes.Repeat([]byte{byte(timestamp) | 1}, valueBytes)})
	}
	b, err := batch.Build(nil, producer, batch.None, records)
	if err != nil {
		panic(err)
	}
	return b
}

// sent returns one record of an idempotent producer.
func sent(id int64, epoch int16, sequence int32) batch.Batch {
	return build(batch.Producer{ID: id, Epoch: epoch, BaseSequence: sequence}, 100, 7)
}

// sentInTransaction returns one record of a transactional producer.
func sentInTransaction(id int64, epoch int16, sequence int32) batch.Batch {
	return build(batch.Producer{ID: id, Epoch: epoch, BaseSequence: sequence, Transactional: true}, 100, 7)
}

func stamped(b batch.Batch, offset int64, epoch int32) batch.Batch {
	b.Stamp(offset, epoch)
	return b
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
