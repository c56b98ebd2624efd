// Package vfs is the disk, behind an interface that tests can crash.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// FS is a file system. A change to a file is durable only after File.Sync, and a change to a directory
// (a file made, renamed or removed) only after SyncDir.
type FS interface {
	// OpenFile takes the flags of os.OpenFile, but for O_APPEND.
	OpenFile(name string, flag int) (File, error)
	Remove(name string) error
	RemoveAll(name string) error
	Rename(oldName, newName string) error
	MkdirAll(name string) error
	// ReadDir lists a directory in order of name.
	ReadDir(name string) ([]fs.DirEntry, error)
	Stat(name string) (fs.FileInfo, error)
	SyncDir(name string) error
	// Lock makes the file if need be and locks it, or fails at once with ErrLocked.
	Lock(name string) (io.Closer, error)
	// Space measures the disk that holds name.
	Space(name string) (totalBytes, freeBytes int64, err error)
}

// File is an open file. It has no position, so goroutines may share it.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
	Truncate(sizeBytes int64) error
	Size() (int64, error)
}

// ErrLocked means that someone else holds the lock.
var ErrLocked = errors.New("locked by another process")

// SyncDisk makes every file and directory on f's disk durable in one call. It reports the write errors of
// the whole disk since f was opened, so keep f open. Where the system has no such call, or one that hides
// errors, it returns errors.ErrUnsupported.
func SyncDisk(f File) error {
	if disk, ok := unwrap(f).(interface{ SyncDisk() error }); ok {
		return disk.SyncDisk()
	}
	return errors.ErrUnsupported
}

// IsShortage reports whether err says that space or descriptors ran out. Unlike a fault of the disk, that
// passes. A failed sync is never one, whatever its cause.
func IsShortage(err error) bool {
	return IsFull(err) || !IsSyncError(err) && (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE))
}

// IsOutOfReach reports whether err keeps this process from a file, and says nothing of what the file holds.
func IsOutOfReach(err error) bool { return IsShortage(err) || errors.Is(err, fs.ErrPermission) }

// IsFull reports whether err is a shortage of space.
func IsFull(err error) bool {
	return !IsSyncError(err) && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || isPlatformShortage(err))
}

// SyncError is the failure of a sync. It must never be retried: the kernel has marked the pages clean, so a
// second sync would succeed without writing them.
type SyncError struct{ Err error }

func (e *SyncError) Error() string { return e.Err.Error() }
func (e *SyncError) Unwrap() error { return e.Err }

// IsSyncError reports whether err wraps a SyncError.
func IsSyncError(err error) bool {
	_, ok := errors.AsType[*SyncError](err)
	return ok
}

func syncError(name string, err error) error {
	if err == nil {
		return nil
	}
	if _, named := errors.AsType[*fs.PathError](err); !named {
		err = &fs.PathError{Op: "sync", Path: name, Err: err}
	}
	return &SyncError{Err: err}
}
