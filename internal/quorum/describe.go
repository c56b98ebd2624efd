package quorum

import (
	"context"
	"time"
)

// Description is the leader's account of the quorum.
type Description struct {
	Term, Committed uint64
	Members         []Progress
}

// Progress is how far a member has come. Its times are zero if unknown.
type Progress struct {
	Member
	Matched         uint64
	Heard, CaughtUp time.Time
}

// Describe returns ErrNotLeader on any node but the leader.
func (q *Quorum) Describe(ctx context.Context) (*Description, error) {
	description := &Description{}
	err := q.ask(ctx, func(n *node, done chan<- error) {
		if n.leading == 0 {
			done <- ErrNotLeader
			return
		}
		description.Term, description.Committed = n.leading, n.applied
		for _, m := range n.reachable(n.members) {
			progress := Progress{Member: m, Matched: n.matched(m), Heard: n.heard[m.raftID()]}
			if m.is(q.self) {
				progress.Heard = time.Now()
			}
			if progress.Matched >= n.applied {
				progress.CaughtUp = progress.Heard
			}
			description.Members = append(description.Members, progress)
		}
		done <- nil
	})
	if err != nil {
		return nil, err
	}
	return description, nil
}
