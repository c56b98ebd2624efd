package quorum

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

const testDir = "/data/metadata"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func foundStore(t *testing.T, disk *vfs.Mem) *store {
	t.Helper()
	s, err := openStore(vfs.NewCache(disk, 8), testDir, 1)
	must(t, err)
	must(t, s.found([]Member{{NodeID: 1, DirID: s.state.DirID}}))
	_, _, err = s.load()
	must(t, err)
	return s
}

func entries(term uint64, indexes ...uint64) []*pb.Entry {
	var list []*pb.Entry
	for _, index := range indexes {
		list = append(list, &pb.Entry{Term: new(term), Index: new(index), Data: fmt.Append(nil, "entry ", index)})
	}
	return list
}

// reload describes a disk as "snapshot index/term", then "index/term" for each entry.
func reload(t *testing.T, disk *vfs.Mem) (string, state) {
	t.Helper()
	s, err := openStore(vfs.NewCache(disk, 8), testDir, 1)
	must(t, err)
	defer s.close()
	snap, memory, err := s.load()
	must(t, err)
	text := fmt.Sprintf("%d/%d:", snap.Index, snap.Term)
	if last, _ := memory.LastIndex(); last > snap.Index {
		list, err := memory.Entries(snap.Index+1, last+1, math.MaxUint64)
		must(t, err)
		for _, entry := range list {
			text += fmt.Sprintf(" %d/%d", entry.GetIndex(), entry.GetTerm())
			if entry.GetTerm() > s.state.Term {
				t.Fatalf("entry %v is of a later term than %d", entry, s.state.Term)
			}
		}
	}
	return text, s.state
}

func TestVotesAndEntriesAreDurableOnceSynced(t *testing.T) {
	disk := vfs.NewMem()
	s := foundStore(t, disk)
	must(t, s.append(entries(2, 2, 3)))
	s.setHardState(3, 77, 2)
	must(t, s.sync())
	if log, state := reload(t, disk.Crash(0)); log != "1/1: 2/2 3/2" || state.Term != 3 || state.Vote != 77 {
		t.Fatalf("got %s, %+v", log, state)
	}
}

func TestACommittedChangeOfMembersIsKnownAfterAPowerCut(t *testing.T) {
	disk := vfs.NewMem()
	s := foundStore(t, disk)
	list := entries(2, 2, 3)
	list[1].Type = pb.EntryConfChange.Enum()
	must(t, s.append(list))
	s.setHardState(2, 0, 2)
	must(t, s.sync())
	s.setHardState(2, 0, 3)
	must(t, s.sync())
	if _, state := reload(t, disk.Crash(0)); state.Commit != 3 {
		t.Fatalf("want entry 3 known to be committed, got %d", state.Commit)
	}
}

func TestAPowerCutLeavesTheLogAsBeforeOrAsAfter(t *testing.T) {
	const before = "1/1: 2/2 3/2 4/2"
	for name, test := range map[string]struct {
		write func(*store) error
		// allowed ends with what the finished write leaves.
		allowed []string
	}{
		"conflicting entries": {
			func(s *store) error { s.setHardState(3, 0, 2); return s.append(entries(3, 3)) },
			[]string{before, "1/1: 2/2 3/2", "1/1: 2/2", "1/1: 2/2 3/3"},
		},
		"own snapshot": {
			func(s *store) error { return s.compact(&snapshot{Index: 3, Term: 2, Members: s.state.Founders}) },
			[]string{before, "3/2: 4/2"},
		},
		"leader's snapshot that contradicts the log": {
			func(s *store) error { return s.install(&snapshot{Index: 3, Term: 5, Members: s.state.Founders}) },
			[]string{before, "3/5:"},
		},
		"leader's snapshot past the log": {
			func(s *store) error { return s.install(&snapshot{Index: 9, Term: 5, Members: s.state.Founders}) },
			[]string{before, "9/5:"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := vfs.NewMem()
			s := foundStore(t, disk)
			must(t, s.append(entries(2, 2, 3, 4)))
			must(t, s.sync())
			var cuts []*vfs.Mem
			disk.SetFault(func(vfs.Op, string) error {
				for seed := range uint64(6) {
					cuts = append(cuts, disk.Crash(seed))
				}
				return nil
			})
			must(t, test.write(s))
			must(t, s.sync())
			for i, cut := range cuts {
				if log, _ := reload(t, cut); !slices.Contains(test.allowed, log) {
					t.Fatalf("cut %d left %s", i, log)
				}
			}
			if log, _ := reload(t, disk.Crash(0)); log != test.allowed[len(test.allowed)-1] {
				t.Fatalf("the finished write left %s", log)
			}
		})
	}
}

func TestADirectoryThatCannotBeTrustedIsRefused(t *testing.T) {
	for want, spoil := range map[string]func(*vfs.Mem) error{
		"state is missing": func(disk *vfs.Mem) error { return disk.Remove(testDir + "/state") },
		"snapshot ends at": func(disk *vfs.Mem) error { return disk.Remove(testDir + "/snapshot") },
		"was committed":    func(disk *vfs.Mem) error { return disk.RemoveAll(testDir + "/log") },
		"belongs to node 2": func(disk *vfs.Mem) error {
			return vfs.WriteChecked(disk, testDir+"/state", wire.EncodeCBOR(state{Format: 1, NodeID: 2}))
		},
		"has format 2": func(disk *vfs.Mem) error {
			return vfs.WriteChecked(disk, testDir+"/state", wire.EncodeCBOR(map[int]any{1: 2, 2: "anything"}))
		},
	} {
		disk := vfs.NewMem()
		s := foundStore(t, disk)
		must(t, s.append(entries(2, 2, 3, 4)))
		s.setHardState(2, 0, 4)
		must(t, s.sync())
		must(t, s.compact(&snapshot{Index: 3, Term: 2, Members: s.state.Founders}))
		must(t, s.close())
		must(t, spoil(disk))
		s, err := openStore(vfs.NewCache(disk, 8), testDir, 1)
		if err == nil {
			_, _, err = s.load()
		}
		if err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), `\`, "/"), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestNobodyIsToldToRemoveMetadataThatIsOnlyOutOfReach(t *testing.T) {
	for _, cause := range []error{syscall.EACCES, syscall.EMFILE} {
		for _, name := range []string{"state", "snapshot", "partition.meta", "recovery.point"} {
			disk := vfs.NewMem()
			s := foundStore(t, disk)
			must(t, errors.Join(s.append(entries(2, 2)), s.close()))
			disk.SetFault(func(_ vfs.Op, path string) error {
				if filepath.Base(path) == name {
					return cause
				}
				return nil
			})
			s, err := openStore(vfs.NewCache(disk, 8), testDir, 1)
			if err == nil {
				_, _, err = s.load()
			}
			if !errors.Is(err, cause) || strings.Contains(err.Error(), "remove") {
				t.Errorf("%v at %s: got %v", cause, name, err)
			}
		}
	}
}

func TestFoundersAgreeOnTheClusterID(t *testing.T) {
	a, b := Member{NodeID: 0, DirID: protocol.NewUUID(), Address: "a:1"}, Member{NodeID: 1, DirID: protocol.NewUUID()}
	id := func(founders ...Member) protocol.UUID {
		s := foundStore(t, vfs.NewMem())
		must(t, s.found(founders))
		return s.state.ClusterID
	}
	elsewhere, wiped := a, a
	elsewhere.Address, wiped.DirID = "proxy:1", protocol.NewUUID()
	if id(a, b) != id(b, elsewhere) || id(a, b) == id(wiped, b) || a.raftID() == wiped.raftID() {
		t.Fatal("ids must follow from the node and directory ids, and from nothing else")
	}
}
