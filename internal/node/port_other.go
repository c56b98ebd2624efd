//go:build !linux

package node

import "net"

// ReservePort picks a free port on 127.0.0.1. Only Linux lets a port be held while another socket listens on it,
// so here someone else may take it first.
func ReservePort() (port int, release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, nil, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, func() {}, nil
}
