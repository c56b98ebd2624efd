package vfs

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// Mem is a file system in memory that knows what has been synced. Relative paths start at its root.
type Mem struct {
	fault atomic.Pointer[Fault]

	mu       sync.Mutex
	root     *memNode
	unsynced []dirChange // oldest first
	locked   map[*memNode]bool
	// capacityBytes, unless 0, is what all files together may hold.
	capacityBytes int64
}

// dirChange is what one call did to directories. A crash keeps all of it or none.
type dirChange []link

// link sets a directory's entry, or removes it if node is nil.
type link struct {
	dir  *memNode
	name string
	node *memNode
}

func (l link) applyTo(entries map[string]*memNode) {
	if l.node == nil {
		delete(entries, l.name)
	} else {
		entries[l.name] = l.node
	}
}

// NewMem returns an empty file system.
func NewMem() *Mem { return &Mem{root: newMemDir(), locked: map[*memNode]bool{}} }

func splitPath(name string) []string {
	name = filepath.Clean(name[len(filepath.VolumeName(name)):])
	if name == "." {
		return nil
	}
	return strings.FieldsFunc(filepath.ToSlash(name), func(r rune) bool { return r == '/' })
}

// find returns the entry for name. Its node is nil if only the last element is missing.
func (m *Mem) find(name string) (link, error) {
	at := link{node: m.root}
	for _, part := range splitPath(name) {
		if at.node == nil {
			return link{}, fs.ErrNotExist
		}
		if at.node.entries == nil {
			return link{}, syscall.ENOTDIR
		}
		at = link{dir: at.node, name: part, node: at.node.entries[part]}
	}
	return at, nil
}

func (m *Mem) findExisting(name string) (link, error) {
	at, err := m.find(name)
	if err == nil && at.node == nil {
		err = fs.ErrNotExist
	}
	return at, err
}

func (m *Mem) change(links ...link) {
	for _, l := range links {
		l.applyTo(l.dir.entries)
	}
	m.unsynced = append(m.unsynced, links)
}

// OpenFile implements FS.
func (m *Mem) OpenFile(name string, flag int) (File, error) {
	var file File
	err := m.do(OpOpen, name, func() error {
		at, err := m.find(name)
		switch {
		case err != nil:
			return err
		case at.node == nil && flag&os.O_CREATE == 0:
			return fs.ErrNotExist
		case at.node == nil:
			at.node = &memNode{}
			m.change(at)
		case flag&os.O_EXCL != 0:
			return fs.ErrExist
		case at.node.entries != nil:
			return syscall.EISDIR
		case flag&os.O_TRUNC != 0:
			at.node.resize(0)
		}
		file = &memFile{mem: m, node: at.node, name: name, writable: flag&(os.O_WRONLY|os.O_RDWR) != 0}
		return nil
	})
	return file, err
}

// Remove implements FS.
func (m *Mem) Remove(name string) error {
	return m.do(OpRemove, name, func() error {
		at, err := m.findExisting(name)
		if err != nil {
			return err
		}
		if len(at.node.entries) > 0 || at.dir == nil {
			return syscall.ENOTEMPTY
		}
		m.change(link{dir: at.dir, name: at.name})
		return nil
	})
}

// RemoveAll implements FS. Like the real one it takes many steps, of which a crash may keep any.
func (m *Mem) RemoveAll(name string) error {
	info, err := m.Stat(name)
	if err != nil {
		return nil
	}
	if info.IsDir() {
		entries, err := m.ReadDir(name)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := m.RemoveAll(filepath.Join(name, entry.Name())); err != nil {
				return err
			}
		}
	}
	return m.Remove(name)
}

// Rename implements FS.
func (m *Mem) Rename(oldName, newName string) error {
	return m.do(OpRename, oldName, func() error {
		from, err := m.findExisting(oldName)
		if err != nil {
			return err
		}
		to, err := m.find(newName)
		if err != nil {
			return err
		}
		if from.dir == nil || to.node != nil && to.node.entries != nil {
			return fs.ErrExist
		}
		m.change(link{dir: from.dir, name: from.name}, link{dir: to.dir, name: to.name, node: from.node})
		return nil
	})
}

// MkdirAll implements FS.
func (m *Mem) MkdirAll(name string) error {
	return m.do(OpMkdir, name, func() error {
		dir := m.root
		for _, part := range splitPath(name) {
			if dir.entries[part] == nil {
				m.change(link{dir: dir, name: part, node: newMemDir()})
			}
			if dir = dir.entries[part]; dir.entries == nil {
				return syscall.ENOTDIR
			}
		}
		return nil
	})
}

// ReadDir implements FS.
func (m *Mem) ReadDir(name string) ([]fs.DirEntry, error) {
	var entries []fs.DirEntry
	err := m.do(OpReadDir, name, func() error {
		at, err := m.findExisting(name)
		if err != nil {
			return err
		}
		if at.node.entries == nil {
			return syscall.ENOTDIR
		}
		for _, child := range slices.Sorted(maps.Keys(at.node.entries)) {
			entries = append(entries, fs.FileInfoToDirEntry(at.node.entries[child].info(child)))
		}
		return nil
	})
	return entries, err
}

// Stat implements FS.
func (m *Mem) Stat(name string) (fs.FileInfo, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at, err := m.findExisting(name)
	if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return at.node.info(at.name), nil
}

// SyncDir implements FS.
func (m *Mem) SyncDir(name string) error {
	if _, err := m.Stat(name); err != nil {
		return err
	}
	return syncError(name, m.do(OpSyncDir, name, func() error {
		at, err := m.findExisting(name)
		if err != nil {
			return err
		}
		m.syncChanges(func(l link) bool { return l.dir == at.node })
		return nil
	}))
}

// syncChanges makes durable every change with a link that is wanted.
func (m *Mem) syncChanges(wanted func(link) bool) {
	m.unsynced = slices.DeleteFunc(m.unsynced, func(change dirChange) bool {
		if !slices.ContainsFunc(change, wanted) {
			return false
		}
		for _, l := range change {
			l.applyTo(l.dir.syncedEntries)
		}
		return true
	})
}

// Lock implements FS.
func (m *Mem) Lock(name string) (io.Closer, error) {
	f, err := m.OpenFile(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	file := f.(*memFile)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locked[file.node] {
		return nil, &fs.PathError{Op: "lock", Path: name, Err: ErrLocked}
	}
	m.locked[file.node], file.holdsLock = true, true
	return file, nil
}
