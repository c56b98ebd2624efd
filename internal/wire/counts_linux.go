package wire

import (
	"net"

	"golang.org/x/sys/unix"
)

// takenBytes returns how much the peer's machine has acknowledged, or 0 if that is not known. It grows while a write
// blocks, which the kernel wakes only once a good part of its buffer is free.
func takenBytes(socket net.Conn) (taken int64) {
	control(socket, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			taken = int64(info.Bytes_acked)
		}
	})
	return taken
}

// hasArrived reports whether a read is known not to block.
func hasArrived(socket net.Conn) bool {
	unread := 0
	control(socket, func(fd int) { unread, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) })
	return unread > 0
}

// control does nothing to a socket that is closed, or is not plain TCP.
func control(socket net.Conn, call func(fd int)) {
	if tcp, ok := socket.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { call(int(fd)) })
		}
	}
}
