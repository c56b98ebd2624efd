//go:build linux

package faults

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/wire"
)

// callers tells who has dialled a gate: a client by its address, and a node by the process that holds the socket.
type callers struct {
	processes sync.Map // of *openFiles, by party
}

// openFiles are a process's, as they were at listed.
type openFiles struct {
	pid    int
	mu     sync.Mutex
	listed time.Time
	names  map[string]bool
}

func (c *callers) setProcess(node party, pid int) { c.processes.Store(node, &openFiles{pid: pid}) }

// identify returns a test of whether a connection is from a party. Nothing is looked up before it is asked for, since
// a delay here is one on the line.
func (c *callers) identify(accepted net.Conn) (isFrom func(party) bool) {
	from, to, since := accepted.RemoteAddr().(*net.TCPAddr), accepted.LocalAddr().(*net.TCPAddr), time.Now()
	if last := from.IP.To4()[3]; last != 1 {
		return func(p party) bool { return p == anyClient || p == -party(last) }
	}
	name := sync.OnceValue(func() string { return fmt.Sprintf("socket:[%d]", socketInode(from, to)) })
	return func(p party) bool {
		files, ok := c.processes.Load(p)
		return ok && files.(*openFiles).include(name(), since)
	}
}

// include reports whether the process has a file that was opened before since.
func (f *openFiles) include(name string, since time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.listed.Before(since) {
		f.listed, f.names = time.Now(), map[string]bool{}
		dir := fmt.Sprintf("/proc/%d/fd/", f.pid)
		entries, _ := os.ReadDir(dir) // none if it is dead
		for _, entry := range entries {
			if target, err := os.Readlink(dir + entry.Name()); err == nil {
				f.names[target] = true
			}
		}
	}
	return f.names[name]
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
	var known callers
	known.setProcess(7, os.Getpid())
	known.setProcess(8, os.Getppid())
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
		isFrom := known.identify(accepted)
		for _, p := range []party{7, 8, -3, -4} {
			if isFrom(p) != (p == want) {
				t.Errorf("a connection of %d is from %d: %v", want, p, isFrom(p))
			}
		}
	}
}
