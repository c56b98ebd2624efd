package main

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sys/unix"
)

// load is connections that send requests which were encoded once, again and again.
type load struct {
	senders  []*sender
	inFlight int
	// check returns a reply's error.
	check func(reply []byte) error
}

// sender is one connection, which sends its frames in turn.
type sender struct {
	*socket
	frames        [][]byte
	sent, waiting int
	unwritten     []byte // of the last frame
	awaitsRoom    bool
	// lent has the only frame, if that is so large that copying it would cost the load as much as the broker.
	lent *os.File
}

const minLentBytes = 32 << 10

// writeOn writes as much of the last frame as there is room for.
func (s *sender) writeOn() (err error) {
	if s.lent == nil {
		s.unwritten, err = s.write(s.unwritten)
		return err
	}
	position := int64(len(s.frames[0]) - len(s.unwritten))
	n, err := unix.Sendfile(s.fd, int(s.lent.Fd()), &position, len(s.unwritten))
	if s.unwritten = s.unwritten[max(n, 0):]; errors.Is(err, unix.EAGAIN) {
		return nil
	}
	return err
}

func (l *load) connect(ctx context.Context, address string, frames [][]byte) error {
	s, err := dial(ctx, address)
	if err != nil {
		return err
	}
	added := &sender{socket: s, frames: frames}
	if l.senders = append(l.senders, added); len(frames) == 1 && len(frames[0]) >= minLentBytes {
		added.lent, err = lend(frames[0])
	}
	return err
}

func (l *load) close() {
	for _, s := range l.senders {
		if s.close(); s.lent != nil {
			s.lent.Close()
		}
	}
}

// run sends until the time or the allowance of requests is used up, waits for the replies, and returns their number.
func (l *load) run(ctx context.Context, limit time.Duration, allowance int64) (answered int64, err error) {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(poller)
	deadline, sent := time.Now().Add(limit), int64(0)
	feed := func(i int) (err error) {
		s := l.senders[i]
		for err == nil && (len(s.unwritten) > 0 || s.waiting < l.inFlight && sent < allowance) {
			if len(s.unwritten) == 0 {
				s.unwritten = s.frames[s.sent%len(s.frames)]
				s.sent, s.waiting, sent = s.sent+1, s.waiting+1, sent+1
			}
			if err = s.writeOn(); len(s.unwritten) > 0 {
				break
			}
		}
		if isFull := len(s.unwritten) > 0; err == nil && isFull != s.awaitsRoom {
			event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)}
			if s.awaitsRoom = isFull; isFull {
				event.Events |= unix.EPOLLOUT
			}
			err = unix.EpollCtl(poller, unix.EPOLL_CTL_MOD, s.fd, &event)
		}
		return err
	}
	for i, s := range l.senders {
		if err := errors.Join(unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)}), feed(i)); err != nil {
			return 0, err
		}
	}
	events := make([]unix.EpollEvent, 256)
	for answered < sent && ctx.Err() == nil {
		n, err := unix.EpollWait(poller, events, 1000)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return answered, err
		}
		if time.Now().After(deadline) {
			allowance = 0
		}
		for _, event := range events[:max(n, 0)] {
			s := l.senders[event.Fd]
			if event.Events != unix.EPOLLOUT {
				err = s.read(func(reply []byte) error {
					s.waiting, answered = s.waiting-1, answered+1
					return l.check(reply)
				})
			}
			if err = errors.Join(err, feed(int(event.Fd))); err != nil {
				return answered, err
			}
		}
	}
	return answered, ctx.Err()
}

// checkPartitions reads a flexible list of one topic, whose partitions begin with an index and an error code.
func checkPartitions(topics []byte, partitionBytes int) error {
	r := kbin.Reader{Src: topics}
	r.CompactArrayLen()
	r.CompactBytes()
	for range r.CompactArrayLen() {
		if partition := r.Span(partitionBytes); partition != nil && binary.BigEndian.Uint16(partition[4:]) != 0 {
			return kerr.ErrorForCode(int16(binary.BigEndian.Uint16(partition[4:])))
		}
	}
	return r.Complete()
}

// share returns the frames of the i-th of n connections: at least one.
func share(frames [][]byte, i, n int) (own [][]byte) {
	for i %= len(frames); i < len(frames); i += n {
		own = append(own, frames[i])
	}
	return own
}
