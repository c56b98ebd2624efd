package vfs

import (
	"io"
	"io/fs"
	"syscall"
)

type memFile struct {
	mem      *Mem
	node     *memNode
	name     string
	writable bool

	holdsLock, closed bool // guarded by mem.mu
}

func (f *memFile) do(op Op, call func()) error {
	return f.mem.do(op, f.name, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		if !f.writable && (op == OpWrite || op == OpTruncate) {
			return fs.ErrPermission
		}
		call()
		return nil
	})
}

func (f *memFile) ReadAt(p []byte, position int64) (n int, err error) {
	err = f.do(OpRead, func() {
		n = copy(p, f.node.data[min(position, int64(len(f.node.data))):])
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *memFile) WriteAt(p []byte, position int64) (int, error) {
	fits := len(p)
	err := f.do(OpWrite, func() {
		if capacity := f.mem.capacityBytes; capacity > 0 {
			fits = int(min(int64(fits), max(0, max(0, capacity-f.mem.usedBytes())+int64(len(f.node.data))-position)))
		}
		if fits > 0 {
			f.node.write(p[:fits], int(position))
		}
	})
	if fits < len(p) {
		return fits, &fs.PathError{Op: string(OpWrite), Path: f.name, Err: syscall.ENOSPC}
	}
	if err == nil {
		return len(p), nil
	}
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	if f.closed || !f.writable {
		return 0, err
	}
	f.node.write(p[:len(p)/2], int(position))
	return len(p) / 2, err
}

func (f *memFile) Truncate(sizeBytes int64) error {
	return f.do(OpTruncate, func() { f.node.resize(int(sizeBytes)) })
}

func (f *memFile) Sync() error { return syncError(f.name, f.do(OpSync, f.node.sync)) }

// SyncDisk implements the function of that name.
func (f *memFile) SyncDisk() error {
	return syncError(f.name, f.do(OpSyncDisk, func() {
		f.mem.syncChanges(func(link) bool { return true })
		f.mem.root.walk((*memNode).sync)
	}))
}

func (f *memFile) Size() (int64, error) {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	return int64(len(f.node.data)), nil
}

func (f *memFile) Close() error {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	if f.holdsLock {
		delete(f.mem.locked, f.node)
	}
	return nil
}
