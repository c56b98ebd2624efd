package vfs

import (
	"container/list"
	"io/fs"
	"os"
	"sync"
)

// Cache bounds the files that its handles keep open. Using an open file takes only that handle's lock.
// Files in use are never closed, so the limit is passed while more than that many are in use at once.
type Cache struct {
	fs FS
	*openFiles
}

type openFiles struct {
	limit int

	mu   sync.Mutex // taken after a handle's lock, or else before trying one
	open list.List  // of *Handle, the next to be closed in front
	// newcomers counts the files that have taken another's place.
	newcomers int
}

// NewCache returns a cache that keeps at most limit files open.
func NewCache(fs FS, limit int) *Cache {
	return &Cache{fs: fs, openFiles: &openFiles{limit: max(limit, 1)}}
}

// On returns a cache for another file system, which shares this one's limit.
func (c *Cache) On(fs FS) *Cache { return &Cache{fs: fs, openFiles: c.openFiles} }

// FS returns the file system that the files are on.
func (c *Cache) FS() FS { return c.fs }

// Len returns how many files are open.
func (c *Cache) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open.Len()
}

// Handle returns a handle on a file that exists, without opening it.
func (c *Cache) Handle(name string) *Handle { return &Handle{cache: c, name: name} }

// Create makes an empty file, in place of any of that name, and returns a handle on it.
func (c *Cache) Create(name string) (*Handle, error) {
	h := c.Handle(name)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.openFile(os.O_RDWR | os.O_CREATE | os.O_TRUNC); err != nil {
		return nil, err
	}
	return h, nil
}

// In a full cache a file is the next to be closed unless it is used again first, or writes that go round more files than
// fit would find none of them open. One in this many stays all the same, so that the cache follows the load.
const newcomersPerStay = 16

// admit records that h is open, and closes files that have not been used lately to make room.
func (c *Cache) admit(h *Handle) {
	var evicted []File
	c.mu.Lock()
	// The first lap may do no more than clear the marks of use.
	for tries := 2 * c.open.Len(); tries > 0 && c.open.Len() >= c.limit; tries-- {
		front := c.open.Front()
		if file := front.Value.(*Handle).giveUp(); file != nil {
			evicted = append(evicted, file)
			c.open.Remove(front)
		} else {
			c.open.MoveToBack(front)
		}
	}
	if c.newcomers += len(evicted); len(evicted) == 0 || c.newcomers%newcomersPerStay == 0 {
		h.place = c.open.PushBack(h)
	} else {
		h.place = c.open.PushFront(h)
	}
	c.mu.Unlock()
	for _, file := range evicted {
		_ = file.Close() // a write error stays with the file, and the next sync reports it
	}
}

// Handle is a file that is opened when needed.
type Handle struct {
	cache *Cache
	name  string

	mu     sync.Mutex
	file   File          // nil unless open
	place  *list.Element // in cache.open while file is set
	users  int32
	used   bool // again since it was opened, and since the cache last looked
	closed bool
}

// Name returns the file's path.
func (h *Handle) Name() string { return h.name }

// Acquire returns the open file, which stays open until Release. After Close it fails with fs.ErrClosed.
func (h *Handle) Acquire() (File, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, &fs.PathError{Op: "open", Path: h.name, Err: fs.ErrClosed}
	}
	if h.used = h.file != nil; !h.used {
		if err := h.openFile(os.O_RDWR); err != nil {
			return nil, err
		}
	}
	h.users++
	return h.file, nil
}

// Release ends the use that Acquire began.
func (h *Handle) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users--
	h.closeIfDone()
}

// Close closes the file for good, once its users have released it.
func (h *Handle) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.closeIfDone()
}

func (h *Handle) openFile(flag int) error {
	file, err := h.cache.fs.OpenFile(h.name, flag)
	if err != nil {
		return err
	}
	h.file = file
	h.cache.admit(h)
	return nil
}

func (h *Handle) closeIfDone() {
	if !h.closed || h.users > 0 || h.file == nil {
		return
	}
	h.cache.mu.Lock()
	h.cache.open.Remove(h.place)
	h.cache.mu.Unlock()
	_ = h.file.Close()
	h.file, h.place = nil, nil
}

// giveUp hands the file over to be closed, unless it is in use or was used since the last call.
func (h *Handle) giveUp() File {
	if !h.mu.TryLock() {
		return nil
	}
	defer h.mu.Unlock()
	if h.users > 0 || h.used {
		h.used = false
		return nil
	}
	file := h.file
	h.file, h.place = nil, nil
	return file
}
