package upkeep

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Each try at a repair reads the damaged segments, so tries that fail grow further apart.
const firstMendRetry, lastMendRetry = 250 * time.Millisecond, 5 * time.Minute

func (u *Upkeep) damaged() (all []*replica.Partition) {
	for p := range u.Replicas.All() {
		if p.Log().Damage() != nil {
			all = append(all, p)
		}
	}
	return all
}

func (u *Upkeep) mendForever() {
	for retry := time.Duration(math.MaxInt64); ; {
		select {
		case <-u.Dirs.Damaged():
			retry = firstMendRetry
		case <-u.wakeMender:
			retry = firstMendRetry
		case <-time.After(retry):
			retry = min(2*retry, lastMendRetry)
		case <-u.ctx.Done():
			return
		}
		u.reviveAll()
		u.repairAll()
		if len(u.Replicas.Offline()) == 0 && len(u.damaged()) == 0 {
			retry = math.MaxInt64
		}
	}
}

func (u *Upkeep) repairAll() {
	peers := u.newPeers()
	defer peers.close()
	pace := func(int) error { return u.ctx.Err() }
	for _, p := range u.damaged() {
		described := u.described(p.ID())
		if described == nil {
			continue
		}
		// Each read may go to another replica, since each may be damaged in some other place.
		source := func(offset int64) ([]byte, []commitlog.AbortedTransaction, error) {
			failure := errors.New("no other replica is in sync")
			for _, id := range described.ISR {
				if id == u.NodeID {
					continue
				}
				batches, aborted, err := peers.fetch(id, p, offset)
				if err == nil && len(batches) > 0 {
					return batches, aborted, nil
				} else if err != nil {
					failure = err
				}
			}
			return nil, nil, failure
		}
		err := p.Log().Repair(source, pace)
		if damage := p.Log().Damage(); err != nil && damage != nil {
			err = fmt.Errorf("%w, and %w; restore the file from a copy, or delete the records up to its end", damage, err)
		}
		if u.report("repair", p, err) {
			u.metrics.repairs.Inc()
		}
	}
}

// reviveAll has the controller pass over the replicas that cannot be opened, and then opens them anew.
func (u *Upkeep) reviveAll() {
	for _, offline := range u.Replicas.Offline() {
		described := u.described(offline.ID)
		if dir := u.Dirs.Dir(offline.Dir); described == nil || dir == nil || dir.Err() != nil {
			continue // the controller knows of a failed directory
		}
		if claimants := described.Claimants(); len(claimants) > 1 && slices.Contains(claimants, u.NodeID) {
			ctx, cancel := context.WithTimeout(u.ctx, peerTimeout)
			_ = u.controller.Place(ctx, controller.Placed{Replica: offline.ID}, described.PartitionEpoch) // else the next try
			cancel()
		}
		if commitlog.IsDamage(offline.Cause) || vfs.IsShortage(offline.Cause) {
			if err := u.Replicas.Reopen(offline.ID); err != nil {
				u.Logger.Error("cannot set a damaged replica aside", "error", err)
			}
		}
	}
}
