package wire

import (
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Past either bound the connection is not read until replies have left.
	maxWaitingReplies = 1024
	maxUnwrittenBytes = 256 << 10

	// keptBufferBytes is the largest reply buffer that a connection holds on to, and has without a lease.
	keptBufferBytes = 4 << 10
)

// replyQueue writes a connection's replies in the order of their requests, those that are ready together in one
// write. The connection's goroutine writes before it blocks. A deferred reply is written by a short-lived
// goroutine, so that whoever completes it never waits for a slow peer.
type replyQueue struct {
	socket net.Conn
	memory *pool
	lease  lease // of the goroutine that is writing

	mu        sync.Mutex
	changed   sync.Cond
	unwritten []byte      // whole frames; they precede everything in waiting
	spare     []byte      // the buffer of the previous write
	waiting   []*Deferred // the first is not done
	writing   bool        // some goroutine is writing, and goes on until unwritten is empty
	abandoned bool        // the connection is ending: nobody waits for deferred replies
	err       error       // once set, nothing more is written
}

// Deferred is a place among a connection's replies.
type Deferred struct {
	queue  *replyQueue
	header replyHeader
	frame  []byte // set if the reply was done before its turn
}

func (q *replyQueue) init(socket net.Conn, memory *pool) {
	q.socket, q.memory = socket, memory
	q.changed.L = &q.mu
}

func (q *replyQueue) add(header replyHeader, resp kmsg.Response) (err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.unwritten, err = header.appendReply(q.unwritten, resp)
		return err
	}
	frame, err := header.appendReply(nil, resp)
	q.waiting = append(q.waiting, &Deferred{frame: frame})
	return err
}

func (q *replyQueue) reserve(header replyHeader) *Deferred {
	d := &Deferred{queue: q, header: header}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, d)
	return d
}

// Reply fills the place. It may be called once, from any goroutine, and does not block.
func (d *Deferred) Reply(resp kmsg.Response) {
	d.header.stopwatch.replied(resp)
	q := d.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return
	}
	if q.waiting[0] != d {
		d.frame, q.err = d.header.appendReply(nil, resp)
		q.afterError()
		return
	}
	q.unwritten, q.err = d.header.appendReply(q.unwritten, resp)
	q.afterError()
	done := 1
	for ; done < len(q.waiting) && q.waiting[done].frame != nil; done++ {
		q.unwritten = append(q.unwritten, q.waiting[done].frame...)
	}
	left := copy(q.waiting, q.waiting[done:])
	clear(q.waiting[left:])
	q.waiting = q.waiting[:left]
	if !q.writing {
		q.writing = true
		go func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.writeAll()
		}()
	}
}

// afterError ends the connection if a reply was lost: its peer would wait for good.
func (q *replyQueue) afterError() {
	if q.err != nil {
		q.socket.Close()
		q.changed.Broadcast()
	}
}

// writeAll is called with the lock held by the goroutine that set writing.
func (q *replyQueue) writeAll() {
	for len(q.unwritten) > 0 && q.err == nil {
		frames := q.unwritten
		q.unwritten, q.spare = q.spare[:0], nil
		q.mu.Unlock()
		if cap(frames) > keptBufferBytes {
			q.lease.force(q.memory, cap(frames))
		}
		_, err := q.socket.Write(frames)
		q.lease.release()
		q.mu.Lock()
		if cap(frames) <= keptBufferBytes {
			q.spare = frames
		}
		if err != nil {
			q.err = err
			q.afterError()
		}
	}
	q.writing = false
	q.changed.Broadcast()
}

func (q *replyQueue) flushLocked() {
	if !q.writing && len(q.unwritten) > 0 {
		q.writing = true
		q.writeAll()
	}
}

// flush writes the replies that are ready, unless another goroutine is doing so.
func (q *replyQueue) flush() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushLocked()
	return q.err
}

// awaitRoom blocks while the queue is full.
func (q *replyQueue) awaitRoom() error { return q.await(q.hasRoomLocked) }

func (q *replyQueue) hasRoom() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.hasRoomLocked()
}

func (q *replyQueue) hasRoomLocked() bool {
	return len(q.waiting) < maxWaitingReplies && len(q.unwritten) < maxUnwrittenBytes
}

// drain blocks until every reply is written. The socket is then the caller's to write to.
func (q *replyQueue) drain() error {
	return q.await(func() bool { return len(q.waiting) == 0 && len(q.unwritten) == 0 && !q.writing })
}

func (q *replyQueue) await(satisfied func() bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.err == nil && !q.abandoned {
		switch {
		case satisfied():
			return nil
		case !q.writing && len(q.unwritten) > 0:
			q.flushLocked()
		default:
			q.changed.Wait()
		}
	}
	if q.err != nil {
		return q.err
	}
	return net.ErrClosed
}

// owesReply reports whether a deferred reply is still to come.
func (q *replyQueue) owesReply() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) > 0
}

func (q *replyQueue) abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.abandoned = true
	q.changed.Broadcast()
}

// close writes what is ready and waits for the writer. Replies that come later are dropped.
func (q *replyQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushLocked()
	for q.writing {
		q.changed.Wait()
	}
	q.err = net.ErrClosed
}
