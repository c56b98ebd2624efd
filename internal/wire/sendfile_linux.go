package wire

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// directSocket is a socket that the kernel can fill from a file.
type directSocket struct {
	raw     syscall.RawConn
	watched *watchedSocket
}

func newDirectSocket(socket *watchedSocket) *directSocket {
	tcp, ok := socket.Conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	return &directSocket{raw: raw, watched: socket}
}

// send writes head and then a range of a file. It keeps an offset of its own: the file's position, which
// TCPConn.ReadFrom would move, is shared with other readers.
func (s *directSocket) send(head []byte, file int, position int64, size int) error {
	s.watched.isWriting.Store(true)
	defer s.watched.isWriting.Store(false)
	var failure error
	err := s.raw.Write(func(socket uintptr) (done bool) {
		for size > 0 {
			var n int
			var err error
			if len(head) > 0 {
				// MSG_MORE lets the head share a packet, and the reader's wake-up, with the records.
				n, err = unix.SendmsgN(int(socket), head, nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
				head = head[max(n, 0):]
			} else {
				n, err = unix.Sendfile(int(socket), file, &position, size)
				size -= max(n, 0)
			}
			s.watched.movedBytes.Add(int64(max(n, 0)))
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
				failure = net.ErrClosed
				return true
			case err != nil:
				failure = os.NewSyscallError("sendfile", err)
				return true
			case n == 0:
				failure = errors.New("a segment was truncated while it was being sent")
				return true
			}
		}
		return true
	})
	return errors.Join(err, failure)
}
