//go:build !linux || race || !(amd64 || arm64)

package wire

import (
	"io"
	"net"
)

func quicken(socket net.Conn) io.ReadWriter { return socket }
