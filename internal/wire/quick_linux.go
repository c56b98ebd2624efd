//go:build !race && (amd64 || arm64)

package wire

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// quickSocket reads and writes a TCP connection without telling Go's scheduler of each system call. None of them can
// block, yet the scheduler would wake its monitor thread for the first after a pause, and hand the processor to another
// thread during a slow one. The race detector learns of the order that a socket gives only from package syscall, so
// its builds go without this.
type quickSocket struct {
	raw           syscall.RawConn
	input, output transfer
}

// transfer is the state of one direction, kept so that a call allocates nothing.
type transfer struct {
	trap    uintptr
	attempt func(fd uintptr) (done bool)
	bytes   []byte
	moved   int
	errno   syscall.Errno
}

// quicken returns a connection for one reader and one writer at a time.
func quicken(socket net.Conn) io.ReadWriter {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return socket
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return socket
	}
	s := &quickSocket{raw: raw, input: transfer{trap: syscall.SYS_RECVFROM}, output: transfer{trap: syscall.SYS_SENDTO}}
	s.input.attempt, s.output.attempt = s.input.try, s.output.try
	return s
}

func (t *transfer) try(fd uintptr) (done bool) {
	for {
		n, _, errno := syscall.RawSyscall6(t.trap, fd, uintptr(unsafe.Pointer(&t.bytes[0])), uintptr(len(t.bytes)), syscall.MSG_NOSIGNAL, 0, 0)
		if errno != syscall.EINTR {
			t.moved, t.errno = int(n), errno
			return errno != syscall.EAGAIN
		}
	}
}

func (t *transfer) run(op string, p []byte, await func(func(uintptr) bool) error) (int, error) {
	t.bytes = p
	err := await(t.attempt)
	t.bytes = nil
	switch {
	case err != nil:
		return 0, err
	case t.errno != 0:
		return 0, &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
	case t.moved == 0:
		return 0, io.EOF
	}
	return t.moved, nil
}

func (s *quickSocket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return s.input.run("read", p, s.raw.Read)
}

func (s *quickSocket) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = s.output.run("write", p[written:], s.raw.Write)
		written += n
	}
	return written, err
}
