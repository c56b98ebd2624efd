package group

import (
	"testing"

	"github.com/klamm-io/klamm/internal/protocol"
)

var copiedPartition, copiedTopicID = protocol.TopicPartition{Topic: "t"}, protocol.UUID{1}

func TestOfACopyAndACommitTheLaterWins(t *testing.T) {
	w := newWorld()
	now, unknown := w.now.UnixMilli(), int64(-1)
	for i, c := range []struct {
		isLocal            bool
		offset, atMs, want int64
	}{
		{false, 5, now - 100, 5},
		{false, 9, now - 100, 9}, // the mirror's end had held it back
		{false, 5, now - 100, 9}, // its echo from another site
		{false, 20, now - 200, 9},
		{false, 0, now - 50, 0}, // a rewind
		{false, 3, unknown, 3},
		{true, 4, unknown, 4},
		{false, 7, unknown, 4},
		{false, 7, now - 1, 4},
		{false, 2, now + 1, 2},
	} {
		commits := []Commit{{TopicPartition: copiedPartition, TopicID: copiedTopicID, Offset: Offset{Offset: c.offset}, TimestampMs: c.atMs}}
		var err error
		w.run(func(m *Machine, s *step) {
			if c.isLocal {
				_, err = m.Commit(s, &CommitRequest{Group: "g", Generation: -1, Commits: commits})
			} else {
				err = m.CopyOffsets(s, "g", commits)
			}
		})
		w.failOver()
		if got := w.machine.Offset("g", copiedPartition, copiedTopicID).Offset; err != nil || got != c.want {
			t.Fatalf("step %d: the group is at %d, want %d: %v", i, got, c.want, err)
		}
		written := len(w.log)
		if w.run(func(m *Machine, s *step) { err = m.CopyOffsets(s, "g", commits) }); err != nil || len(w.log) > written {
			t.Fatalf("step %d: the next round writes again: %v", i, err)
		}
	}
}

func TestARewindMovesOnlyTheOffsetsPastAKnownEnd(t *testing.T) {
	w := newWorld()
	ends := []Offset{{Offset: 5, LeaderEpoch: 2}, {Offset: 50}, NoOffset}
	for index := range int32(len(ends)) {
		copied := Copy{TopicPartition: protocol.TopicPartition{Topic: "t", Partition: index}, TopicID: copiedTopicID, Offset: Offset{10, 3, "m"}}
		w.run(func(m *Machine, s *step) { _ = m.CopyOffsets(s, "g", []Copy{copied}) })
	}
	w.run(func(m *Machine, s *step) {
		m.Rewind(s, func(p protocol.TopicPartition) Offset { return ends[p.Partition] })
	})
	w.failOver()
	for index, want := range []Offset{{5, 2, "m"}, {10, 3, "m"}, {10, 3, "m"}} {
		if got := w.machine.Offset("g", protocol.TopicPartition{Topic: "t", Partition: int32(index)}, copiedTopicID); got != want {
			t.Errorf("partition %d is at %+v, want %+v", index, got, want)
		}
	}
}
