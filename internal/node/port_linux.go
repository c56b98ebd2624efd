package node

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ReservePort picks a free port on 127.0.0.1 and keeps the system from giving it to anyone else until release.
// A node can listen on it again and again meanwhile; while none does, it refuses connections.
func ReservePort() (port int, release func(), err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, os.NewSyscallError("socket", err)
	}
	bindErr := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	reuseErr := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	address, err := unix.Getsockname(fd)
	if err := errors.Join(bindErr, reuseErr, err); err != nil {
		unix.Close(fd)
		return 0, nil, os.NewSyscallError("bind", err)
	}
	return address.(*unix.SockaddrInet4).Port, func() { unix.Close(fd) }, nil
}
