package logdirs

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

const (
	// sliceBytes is how much of the reserve is given up at a time. Whoever filled the disk may take it first.
	sliceBytes = 128 << 10
	// resumeBytes must be free beyond the reserve before a full disk takes records again.
	resumeBytes    = 1 << 20
	refillInterval = 100 * time.Millisecond
)

// reserve is a file that holds space for what must go on when the disk is full: the metadata, checkpoints, the
// deletion of old records, and in part the internal topics, without which no group could read.
type reserve struct {
	dir *Dir
	// isFull is set by a write that found no space, and stays until the file is whole again.
	isFull atomic.Bool

	mu                   sync.Mutex
	wantBytes, heldBytes int64
	triedAt              time.Time
}

// resize runs change on the file, and notes what it then holds. It needs mu.
func (r *reserve) resize(flag int, change func(file vfs.File, sizeBytes int64) error) error {
	file, err := r.dir.set.options.FS.OpenFile(r.dir.file(reserveName), flag)
	if err != nil {
		return err
	}
	defer file.Close()
	if r.heldBytes, err = file.Size(); err == nil {
		err = change(file, r.heldBytes)
		r.heldBytes, _ = file.Size()
	}
	return err
}

func (r *reserve) noteFull() {
	if !r.isFull.Swap(true) {
		r.dir.set.options.Logger.Warn("A disk is full: records are refused until there is room, and all else goes on", "path", r.dir.path)
	}
}

// draw frees a slice, and reports whether there was one.
func (r *reserve) draw() bool {
	r.noteFull()
	r.mu.Lock()
	defer r.mu.Unlock()
	hadSome := false
	err := r.resize(os.O_RDWR, func(file vfs.File, sizeBytes int64) error {
		hadSome = sizeBytes > 0
		return file.Truncate(max(0, sizeBytes-sliceBytes))
	})
	return err == nil && hadSome
}

// refill makes the file whole, if there is room. It needs mu.
func (r *reserve) refill() {
	r.triedAt = time.Now()
	totalBytes, _, err := r.dir.Space()
	if err != nil {
		return
	}
	r.wantBytes = min(r.dir.set.options.ReserveBytes, totalBytes/16)
	flag := os.O_RDWR
	if r.wantBytes > 0 {
		flag |= os.O_CREATE
	}
	err = r.resize(flag, func(file vfs.File, sizeBytes int64) error {
		if sizeBytes > r.wantBytes {
			return file.Truncate(r.wantBytes)
		}
		return vfs.Allocate(file, r.wantBytes)
	})
	if vfs.IsFull(err) {
		r.noteFull()
	} else if _, freeBytes, _ := r.dir.Space(); freeBytes >= resumeBytes && r.isFull.Swap(false) {
		r.dir.set.options.Logger.Info("A disk has room again", "path", r.dir.path)
	}
}

func (r *reserve) fill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refill()
}

// admit says whether a topic's records may be written now.
func (r *reserve) admit(topic string) error {
	if !r.isFull.Load() {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.triedAt) >= refillInterval {
		r.refill()
	}
	if !r.isFull.Load() || protocol.IsInternalTopic(topic) && 2*r.heldBytes > r.wantBytes {
		return nil
	}
	return fmt.Errorf("%w%.0w", protocol.Errorf(kerr.KafkaStorageError, "the disk of %s is full", r.dir.path), syscall.ENOSPC)
}

// IsFull reports whether the directory refuses records for lack of space.
func (d *Dir) IsFull() bool { return d.reserve.admit("") != nil }
