package vfs

import (
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const (
	// Other users of the machine get nothing: the files hold credentials, and records that ACLs guard.
	fileMode = 0o640
	dirMode  = 0o750
)

// OS returns the machine's file system.
func OS() FS { return osFS{} }

// Descriptor returns the descriptor of a real file, for sendfile. It is valid while f is open.
func Descriptor(f File) (fd int, ok bool) {
	if file, ok := unwrap(f).(*osFile); ok {
		return file.fd, true
	}
	return -1, false
}

type osFS struct{}

func (osFS) OpenFile(name string, flag int) (File, error) {
	f, err := openFile(name, flag)
	if err != nil {
		return nil, err
	}
	return &osFile{File: f, fd: int(f.Fd())}, nil
}

func (osFS) Remove(name string) error              { return os.Remove(name) }
func (osFS) RemoveAll(name string) error           { return os.RemoveAll(name) }
func (osFS) Rename(oldName, newName string) error  { return os.Rename(oldName, newName) }
func (osFS) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }
func (osFS) SyncDir(name string) error             { return syncDir(name) }

func (osFS) MkdirAll(name string) error {
	if os.Mkdir(name, dirMode) == nil { // the usual case, in one call
		return nil
	}
	return os.MkdirAll(name, dirMode)
}

func (osFS) ReadDir(name string) ([]fs.DirEntry, error) {
	dir, err := openFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

func (osFS) Space(name string) (totalBytes, freeBytes int64, err error) {
	if totalBytes, freeBytes, err = space(name); err != nil {
		return 0, 0, &fs.PathError{Op: "measure", Path: name, Err: err}
	}
	return totalBytes, freeBytes, nil
}

func (osFS) Lock(name string) (io.Closer, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	if err := lock(f); err != nil {
		_ = f.Close()
		return nil, &fs.PathError{Op: "lock", Path: name, Err: err}
	}
	return f, nil
}

type osFile struct {
	*os.File
	fd int
}

func (f *osFile) Sync() error { return syncError(f.Name(), f.syncData()) }

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
