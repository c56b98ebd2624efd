package main

import (
	"errors"
	"net"
	"os"
	"sort"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/batch"
)

// partition is one file.
type partition struct {
	file     *os.File
	isSynced bool

	mu        sync.Mutex
	changed   sync.Cond
	ends      []end // of nothing, and then of each batch
	synced    int   // how many of them
	isSyncing bool
}

type end struct{ offset, position int64 }

func newPartition(path string) *partition {
	p := &partition{file: must(os.Create(path)), ends: []end{{}}}
	p.changed.L = &p.mu
	return p
}

// append returns the batch's offset. Whatever is appended during one sync shares the next.
func (p *partition) append(b batch.Batch) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.ends[len(p.ends)-1]
	b.Stamp(last.offset, 0)
	must(p.file.WriteAt(b, last.position))
	p.ends = append(p.ends, end{b.LastOffset() + 1, last.position + int64(len(b))})
	if !p.isSynced {
		p.changed.Broadcast()
		return last.offset
	}
	for mine := len(p.ends); p.synced < mine; {
		if p.isSyncing {
			p.changed.Wait()
			continue
		}
		covered := len(p.ends)
		p.isSyncing = true
		p.mu.Unlock()
		check(unix.Fdatasync(int(p.file.Fd())))
		p.mu.Lock()
		p.synced, p.isSyncing = covered, false
		p.changed.Broadcast()
	}
	return last.offset
}

// locate waits for the batch that begins at offset, and returns it with those that follow it within maxBytes.
func (p *partition) locate(offset, maxBytes int64) (position, size, endOffset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.ends[len(p.ends)-1].offset <= offset {
		p.changed.Wait()
	}
	position = p.ends[sort.Search(len(p.ends), func(i int) bool { return p.ends[i].offset >= offset })].position
	past := sort.Search(len(p.ends), func(i int) bool { return p.ends[i].position > position+maxBytes })
	return position, p.ends[past-1].position - position, p.ends[len(p.ends)-1].offset
}

func (p *partition) send(socket *net.TCPConn, position, size int64) {
	until := position + size
	_ = must(socket.SyscallConn()).Write(func(fd uintptr) (done bool) { // the next read fails too
		var err error
		for position < until && (err == nil || errors.Is(err, unix.EINTR)) {
			_, err = unix.Sendfile(int(fd), int(p.file.Fd()), &position, int(until-position))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
}
