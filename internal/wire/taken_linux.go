package wire

import (
	"net"

	"golang.org/x/sys/unix"
)

// takenBytes returns how much the peer's machine has acknowledged, or 0 if that is not known. It grows while a write
// blocks, which the kernel wakes only once a good part of its buffer is free.
func takenBytes(socket net.Conn) (taken int64) {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return 0
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				taken = int64(info.Bytes_acked)
			}
		})
	}
	return taken
}
