package link

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/protocol"
)

// A tombstone or a marker waits for each replica of the standby as it does for any other. One that missed it, and came to
// lead, would bring the key back or leave the transaction open after the next switchover.

// Copied returns how far the standby has each compacted partition: 0 if that does not say, and no limit where there is
// none to wait for.
func (l *Links) Copied(ctx context.Context) func(protocol.PartitionID) int64 {
	link := l.image().StandbyLink()
	if link == nil || link.Pair.Role.Follows() || link.Pair.Role.IsSuperseded() {
		return func(protocol.PartitionID) int64 { return math.MaxInt64 }
	}
	ends := map[protocol.PartitionID]int64{}
	if r := l.allRuns()[link.Name]; r != nil {
		all, _ := copiedQuestion.ask(ctx, r.source, r.started, nothing{}) // the link's status tells of its trouble
		for _, s := range all {
			ends[s.ID] = s.Committed.Offset
		}
	}
	return func(id protocol.PartitionID) int64 { return ends[id] }
}

// copied answers that question, on the standby.
func (r *run) copied(ctx context.Context) ([]standing, error) {
	image := r.image()
	if !image.Role().Follows() { // its logs may end in records of its own
		return nil, protocol.Errorf(kerr.PolicyViolation, "The other cluster is %s, and not the standby.", image.Role())
	}
	results, _ := compactedTask.askAll(ctx, r.Links, image, nothing{})
	return slices.Concat(results...), nil
}

func (w worker) compacted(nothing) (all []standing, _ error) {
	for _, p := range w.led(idsOf(pairedTopics(w.image))...) {
		if !p.Policy().Compacts {
			continue
		}
		if s, err := p.Standing(); err == nil {
			s.Committed.Offset = min(s.Committed.Offset, p.ShortestReplica())
			all = append(all, standing{p.ID(), s})
		}
	}
	return all, nil
}
