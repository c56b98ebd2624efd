//go:build linux

package faults

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/wire"
)

// callers tells who has dialled a gate: a client by its address, and a node by the process that holds the socket.
type callers struct {
	mu   sync.Mutex
	pids map[party]int
	// holders gives the node for each open file, as of the last look.
	holders map[string]party
}

func (c *callers) setProcess(node party, pid int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pids[node] = pid
}

func (c *callers) identify(accepted net.Conn) party {
	from, to := accepted.RemoteAddr().(*net.TCPAddr), accepted.LocalAddr().(*net.TCPAddr)
	if last := from.IP.To4()[3]; last != 1 {
		return -party(last)
	}
	inode := socketInode(from, to)
	if inode == 0 {
		return stranger
	}
	name := fmt.Sprintf("socket:[%d]", inode)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.holders[name]; !ok {
		c.listFiles()
	}
	return c.holders[name]
}

func (c *callers) listFiles() {
	c.holders = map[string]party{}
	for node, pid := range c.pids {
		dir := fmt.Sprintf("/proc/%d/fd/", pid)
		entries, _ := os.ReadDir(dir) // none if it is dead
		for _, entry := range entries {
			if target, err := os.Readlink(dir + entry.Name()); err == nil {
				c.holders[target] = node
			}
		}
	}
}

// socketInode asks for one socket by sock_diag(7), and returns 0 if it is closed. /proc/net/tcp takes too long to read.
func socketInode(from, to *net.TCPAddr) uint32 {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	// A netlink header, and an inet_diag_req_v2.
	req := struct {
		unix.NlMsghdr
		family, protocol uint8
		_                [6]byte
		ports            [2][2]byte
		addresses        [2][16]byte
		_                uint32
		cookie           int64
	}{family: unix.AF_INET, protocol: unix.IPPROTO_TCP, cookie: -1}
	req.Len, req.Type, req.Flags = uint32(binary.Size(req)), unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_REQUEST
	for i, address := range []*net.TCPAddr{from, to} {
		binary.BigEndian.PutUint16(req.ports[i][:], uint16(address.Port))
		copy(req.addresses[i][:], address.IP.To4())
	}
	message, _ := binary.Append(nil, binary.NativeEndian, req)
	if _, err := unix.Write(fd, message); err != nil {
		return 0
	}
	const typeAt, inodeAt = 4, unix.SizeofNlMsghdr + 68
	reply := make([]byte, 1024)
	if _, err := unix.Read(fd, reply); err != nil || binary.NativeEndian.Uint16(reply[typeAt:]) != unix.SOCK_DIAG_BY_FAMILY {
		return 0
	}
	return binary.NativeEndian.Uint32(reply[inodeAt:])
}

// Without this, no partition between nodes would take place.
func TestANodeIsKnownByItsSocket(t *testing.T) {
	gate, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	known := callers{pids: map[party]int{7: os.Getpid()}}
	for want, dial := range map[party]wire.Dialer{7: wire.DialTCP, -3: party(-3).dialer} {
		socket, dialErr := dial(t.Context(), gate.Addr().String())
		if dialErr != nil {
			t.Fatal(dialErr)
		}
		defer socket.Close()
		accepted, err := gate.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer accepted.Close()
		if got := known.identify(accepted); got != want {
			t.Errorf("%d is taken for %d", want, got)
		}
	}
}
