package quorum

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/vfs"
)

// recorder is a Machine that notes what it is shown.
type recorder struct {
	Machine
	events []string
}

func (r *recorder) Apply(_ uint64, data []byte) error {
	r.events = append(r.events, string(data))
	return nil
}

func (r *recorder) Lead(term Term) { r.events = append(r.events, fmt.Sprint("lead ", term.Number)) }

func (*recorder) Restore(uint64, []byte) error { return nil }

func TestALeaderExposesEarlierEntriesOnlyOnceItsOwnIsCommitted(t *testing.T) {
	machine := &recorder{}
	q, err := Open(Options{
		NodeID: 1, Files: vfs.NewCache(vfs.NewMem(), 8), Dir: testDir, SnapshotBytes: math.MaxInt64,
		Machine: machine, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	defer q.Close()
	must(t, q.store.found([]Member{q.self, {NodeID: 2}, {NodeID: 3}}))
	_, _, err = q.store.load()
	must(t, err)
	// Entries 2 and 3 are from term 2, whose leader never committed them.
	must(t, q.store.append(entries(2, 2, 3)))
	q.store.setHardState(2, 0, 1)
	must(t, q.store.sync())
	n, err := newNode(q)
	must(t, err)

	// The test is the network and the writer's goroutine, so that each step is complete when it returns.
	settle := func() {
		for n.raft.HasReady() {
			for _, m := range n.raft.Ready().Messages {
				switch m.GetType() {
				case pb.MsgStorageAppend:
					must(t, n.writer.write(m))
				case pb.MsgStorageApply:
					must(t, n.apply(m.GetEntries()))
				default:
				}
				n.deliver(slices.DeleteFunc(m.GetResponses(), func(r *pb.Message) bool { return r.GetTo() != n.id }))
			}
		}
	}
	hear := func(kind pb.MessageType, index uint64) {
		settle()
		must(t, n.raft.Step(&pb.Message{Type: kind.Enum(), From: new(Member{NodeID: 2}.raftID()), To: new(n.id), Term: new(uint64(3)), Index: new(index)}))
		settle()
	}
	must(t, n.raft.Campaign())
	hear(pb.MsgPreVoteResp, 0)
	hear(pb.MsgVoteResp, 0)

	hear(pb.MsgAppResp, 3)
	if leader := n.raft.BasicStatus().Lead; leader != n.id || len(machine.events) > 0 {
		t.Fatalf("with a majority for the earlier entries alone: leader %d, events %q; want leader %d and none", leader, machine.events, n.id)
	}
	hear(pb.MsgAppResp, 4)
	if want := []string{"entry 2", "entry 3", "lead 3"}; !slices.Equal(machine.events, want) {
		t.Fatalf("got %q, want %q", machine.events, want)
	}
}
