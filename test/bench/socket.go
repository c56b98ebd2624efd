package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/wire"
)

// socket is a connection that Go's poller does not know. One thread drives all of a load's sockets, with no hand-off
// and no read that finds nothing, so that the load takes little of the processors that it shares with the broker.
type socket struct {
	fd         int
	buf        []byte
	start, end int // buf[start:end] is read and not yet taken
}

func dial(ctx context.Context, address string) (*socket, error) {
	conn, err := wire.DialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &socket{buf: make([]byte, 1<<10)}
	controlErr := raw.Control(func(fd uintptr) { s.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return s, errors.Join(controlErr, err)
}

// close resets the connection, or ten thousand of them a round would use up the ports.
func (s *socket) close() {
	_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	_ = unix.Close(s.fd)
}

// write returns what the socket had no room for.
func (s *socket) write(frame []byte) (rest []byte, err error) {
	n, err := unix.Write(s.fd, frame)
	if errors.Is(err, unix.EAGAIN) {
		return frame, nil
	}
	return frame[max(n, 0):], err
}

// read reads once, and gives each whole reply to take, from after its flexible header.
func (s *socket) read(take func(reply []byte) error) error {
	if s.start, s.end = 0, copy(s.buf, s.buf[s.start:s.end]); s.end == len(s.buf) {
		s.buf = append(s.buf, s.buf...)
	}
	n, err := unix.Read(s.fd, s.buf[s.end:])
	if n == 0 {
		return io.ErrUnexpectedEOF
	}
	const headerBytes = 4 + 4 + 1
	for s.end += max(n, 0); err == nil && s.end-s.start >= headerBytes; {
		next := s.start + 4 + int(binary.BigEndian.Uint32(s.buf[s.start:]))
		if next > s.end {
			break
		}
		err, s.start = take(s.buf[s.start+headerBytes:next]), next
	}
	return err
}

// lend puts a frame into a file in memory, from which sendfile gives it to a socket without a copy.
func lend(frame []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("frame", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "frame")
	_, err = file.Write(frame)
	return file, err
}

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench"))

func encodeFrame(req kmsg.Request) []byte { return formatter.AppendRequest(nil, req, 1) }
