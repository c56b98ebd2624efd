package quorum

import (
	"log/slog"
	"math"
	"path/filepath"
	"testing"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// FuzzFiles starts a controller on any state and snapshot whose checksums hold, beside a sound log. It must refuse
// them, or take them and start from the same entry once more.
func FuzzFiles(f *testing.F) {
	self := Member{NodeID: 1, DirID: protocol.UUID{1}, Voter: true}
	sound := state{Format: formatVersion, NodeID: 1, DirID: self.DirID, QuorumID: protocol.UUID{2}, Founders: []Member{self}, Term: 2, Commit: 3}
	for _, snap := range []snapshot{
		{Index: 2, Term: 2, Members: []Member{self}}, {Index: 9, Term: 3, Members: []Member{self, {NodeID: 2}}},
		{}, {Index: 2, Term: 2}, {Index: 2, Term: 2, Members: []Member{self, self}}, {Index: 2, Term: 2, Members: []Member{{NodeID: 2}}},
		{Index: 9, Members: []Member{self}}, {Index: math.MaxUint64, Term: 2, Members: []Member{self}}, {Index: math.MaxInt64, Term: 2, Members: []Member{self}},
	} {
		f.Add(wire.EncodeCBOR(sound), wire.EncodeCBOR(snap))
	}
	f.Add(wire.EncodeCBOR(sound), []byte{})
	f.Add(wire.EncodeCBOR(state{Format: formatVersion + 1}), []byte{0xa0})
	f.Add([]byte{0xbf, 0x01}, []byte{0xff})

	f.Fuzz(func(t *testing.T, stateData, snapshotData []byte) {
		disk := vfs.NewMem()
		write := func(name string, data []byte) { must(t, vfs.WriteChecked(disk, filepath.Join(testDir, name), data)) }
		s, err := openStore(vfs.NewCache(disk, 8), testDir, 1)
		must(t, err)
		s.state = sound
		s.state.Commit = 1
		_, _, err = s.load()
		must(t, err)
		must(t, s.append(entries(2, 2, 3, 4)))
		must(t, s.close())
		if write(stateFile, stateData); len(snapshotData) > 0 {
			write(snapshotFile, snapshotData)
		}
		start := func() (applied uint64, err error) {
			q, err := Open(Options{NodeID: 1, Files: vfs.NewCache(disk, 8), Dir: testDir, Machine: &recorder{}, Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				return 0, err
			}
			defer q.Close()
			n, err := newNode(q)
			if err != nil {
				return 0, err
			}
			return n.applied, nil
		}
		if first, err := start(); err == nil {
			if second, err := start(); err != nil || second != first {
				t.Errorf("it started from entry %d, and then from %d (%v)", first, second, err)
			}
		}
	})
}
