package commitlog

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Both of these send a client to ask again where the partition is.
var (
	// ErrClosed means that the log has been closed.
	ErrClosed = protocol.Errorf(kerr.NotLeaderForPartition, "the partition's log is closed")
	// ErrGone means that records were truncated or deleted while they were being read.
	ErrGone = protocol.Errorf(kerr.NotLeaderForPartition, "the records were removed while they were being read")
)

// DamageError says that a file does not hold what was written to it. It wraps KAFKA_STORAGE_ERROR.
type DamageError struct {
	File     string
	Position int64
	Cause    string
	// isUnreadable is set for a missing file or a bad sector, which no crash explains.
	isUnreadable bool
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %s", e.File, e.Position, e.Cause)
}

func (e *DamageError) Unwrap() error { return kerr.KafkaStorageError }

func damaged(file string, position int64, format string, args ...any) error {
	return &DamageError{File: file, Position: position, Cause: fmt.Sprintf(format, args...)}
}

// IsDamage reports whether err wraps a DamageError.
func IsDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

// isBadBatch reports whether err is damage in bytes that could be read, as a power cut also leaves it.
func isBadBatch(err error) bool {
	damage, ok := errors.AsType[*DamageError](err)
	return ok && !damage.isUnreadable
}

// diskError is a failure of the file system, which clients see as KAFKA_STORAGE_ERROR.
type diskError struct{ cause error }

func (e diskError) Error() string   { return e.cause.Error() }
func (e diskError) Unwrap() []error { return []error{kerr.KafkaStorageError, e.cause} }

// asDiskError gives a code to an error that has none.
func asDiskError(err error) error {
	if err == nil {
		return nil
	}
	if _, coded := errors.AsType[*kerr.Error](err); coded {
		return err
	}
	if errors.Is(err, fs.ErrClosed) {
		return ErrGone
	}
	return diskError{err}
}

// Fail takes the log out of service for good, because of a fault of its disk.
func (l *Log) Fail(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.fail(cause)
}

func (l *Log) fail(cause error) error {
	if l.failure == nil {
		l.failure = diskError{cause}
		if l.owner != nil {
			l.owner.Failed(l.failure)
		}
	}
	return l.failure
}

// writeFailed handles the failure of a step that changed nothing. A shortage passes; all else is final.
func (l *Log) writeFailed(cause error) error {
	if vfs.IsShortage(cause) {
		return diskError{cause}
	}
	return l.fail(cause)
}

func (l *Log) unwritable() error {
	if l.isFrozen && l.unusable() == nil {
		return errFrozen
	}
	return l.unusable()
}

func (l *Log) unusable() error {
	if l.failure == nil && l.closed {
		return ErrClosed
	}
	return l.failure
}
