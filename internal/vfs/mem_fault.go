package vfs

import (
	"cmp"
	"io/fs"
)

// Op is a kind of call that a Fault can fail.
type Op string

// The calls that reach a Fault.
const (
	OpOpen     Op = "open"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpSync     Op = "sync"
	OpSyncDir  Op = "syncdir"
	OpSyncDisk Op = "syncdisk"
	OpMkdir    Op = "mkdir"
	OpReadDir  Op = "readdir"
	OpRemove   Op = "remove"
	OpRename   Op = "rename"
)

// Fault is asked before each call, and fails it by returning an error. A failed write still writes its first
// half. No lock is held, so a Fault may block, or call Crash to see what a power cut at this point leaves.
type Fault func(op Op, name string) error

// SetFault installs a fault, or with nil removes it.
func (m *Mem) SetFault(fault Fault) { m.fault.Store(&fault) }

func (m *Mem) inject(op Op, name string) error {
	if fault := m.fault.Load(); fault != nil && *fault != nil {
		if err := (*fault)(op, name); err != nil {
			return &fs.PathError{Op: string(op), Path: name, Err: err}
		}
	}
	return nil
}

// do runs one call under the lock, unless the fault fails it.
func (m *Mem) do(op Op, name string, call func() error) error {
	if err := m.inject(op, name); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := call(); err != nil {
		return &fs.PathError{Op: string(op), Path: name, Err: err}
	}
	return nil
}

// SetCapacity makes writes fail that would take the files past a size in all.
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacityBytes = bytes
}

// Space implements FS, for a disk of 1 TiB unless SetCapacity says otherwise.
func (m *Mem) Space(string) (totalBytes, freeBytes int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	totalBytes = cmp.Or(m.capacityBytes, 1<<40)
	return totalBytes, totalBytes - m.usedBytes(), nil
}

func (m *Mem) usedBytes() (used int64) {
	m.root.walk(func(n *memNode) { used += int64(len(n.data)) })
	return used
}
