//go:build linux

package faults

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/test/faults/history"
)

// await calls check until it returns nil. Past the round's patience that is a stall, which ends the round.
func (r *round) await(what string, check func() error) bool {
	for began := r.pace.served(); r.ctx.Err() == nil; flow.Pause(r.ctx, r.pace.stretch(50*time.Millisecond)) {
		took, err := r.pace.served()-began, check()
		if err == nil {
			return true
		}
		r.mu.Lock()
		if took > r.slowest.took {
			r.slowest = wait{fmt.Sprintf("%s: %.100v", what, err), took}
		}
		r.mu.Unlock()
		if i := slices.IndexFunc(r.nodes(), (*node).hasCrashed); i >= 0 {
			r.alarm("%v has exited with the status %d", r.nodes()[i], r.nodes()[i].Wait())
			r.giveUp()
		} else if took > r.patience {
			r.note("stall: %s: %v", what, err)
			r.record(func(h *history.History) { h.Stalls = append(h.Stalls, fmt.Sprintf("%s: %v", what, err)) })
			r.giveUp()
		}
	}
	return false
}

func (r *round) awaitWhole() bool {
	defer r.note("whole")
	return r.await("becoming whole", func() error {
		for _, s := range r.sites {
			if err := s.checkWhole(r.ctx); err != nil {
				return err
			}
		}
		_, _, err := r.roles()
		return err
	})
}

// roles returns the primary and the standby, if any, as they were last seen.
func (r *round) roles() (primary, standby *site, err error) {
	var seen []metadata.Role
	for _, s := range r.sites {
		switch seen = append(seen, s.last.Load().Role()); seen[len(seen)-1] {
		case metadata.Primary:
			primary = s
		case metadata.Standby:
			standby = s
		}
	}
	if primary == nil || r.isPair && standby == nil {
		err = fmt.Errorf("the sites are %q", seen)
	}
	return primary, standby, err
}

// findRoles is roles after a fresh look.
func (r *round) findRoles() (primary, standby *site, err error) {
	for _, s := range r.sites {
		if _, err := s.look(r.ctx); err != nil {
			return nil, nil, err
		}
	}
	return r.roles()
}

// awaitProgress waits until each workload has done an operation that it began after the call.
func (r *round) awaitProgress() bool {
	snapshot := func() tally {
		r.mu.Lock()
		defer r.mu.Unlock()
		return maps.Clone(r.done)
	}
	before := snapshot()
	var waiting []string
	defer func() {
		r.note("progress, last of %v; sleepers wake %v late", waiting, time.Duration(r.pace.lateness.Load()))
	}()
	return r.await("making progress", func() error {
		now := snapshot()
		if left := slices.DeleteFunc(slices.Clone(r.names), func(name string) bool { return now[name] > before[name]+1 }); len(left) > 0 {
			waiting = left
			return fmt.Errorf("nothing is done by %v", left)
		}
		return nil
	})
}
