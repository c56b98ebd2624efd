package upkeep

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

const (
	// A pass that copies less than lastPassBytes leaves so little that the rest is copied while writes are refused.
	lastPassBytes = 1 << 20
	// placeRetry follows a refusal that no change of the metadata comes to explain.
	placeRetry = time.Second
)

var errCalledOff = errors.New("the move was called off")

// Move is a replica on its way to another of the broker's directories.
type Move struct {
	ID     protocol.PartitionID
	Target *logdirs.Dir
	// SizeBytes and EndOffset say how far the copy has got.
	SizeBytes, EndOffset atomic.Int64
}

// Move has a replica moved to a directory, in the background and after any moves before it. To name the directory
// that it is in calls a move off.
func (u *Upkeep) Move(id protocol.PartitionID, target *logdirs.Dir) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if known := u.moves[id]; known == nil || known.Target != target {
		u.moves[id] = &Move{ID: id, Target: target}
		flow.Nudge(u.wakeMover)
	}
}

// Moves returns the moves that are wanted and not yet done.
func (u *Upkeep) Moves() []*Move {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Collect(maps.Values(u.moves))
}

func (u *Upkeep) resumeMoves() {
	for _, dir := range u.Dirs.Dirs() {
		for _, id := range dir.Interrupted() {
			u.Move(id, dir)
		}
	}
}

func (u *Upkeep) isWanted(m *Move) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.moves[m.ID] == m
}

func (u *Upkeep) moveForever() {
	for u.rest(math.MaxInt64, u.wakeMover) {
		for _, m := range u.Moves() {
			p, err := u.Replicas.Find(u.Replicas.Image().TopicByID(m.ID.TopicID), m.ID.Partition)
			if err == nil && p.Dir() != m.Target.ID() && u.isWanted(m) {
				if err := u.move(p, m); !errors.Is(err, errCalledOff) {
					u.report("a move between directories", p, err)
				}
			}
			u.mu.Lock()
			if u.moves[m.ID] == m {
				delete(u.moves, m.ID)
			}
			u.mu.Unlock()
		}
	}
}

func (u *Upkeep) move(p *replica.Partition, m *Move) error {
	files, err := m.Target.BeginMove(m.ID, p.Name(), p.Log())
	if err != nil {
		return err
	}
	err = u.copyMost(p, m, files)
	if err == nil {
		err = files.Finish(p.LogConfig())
	}
	if err == nil {
		err = u.switchOver(p, m.Target.ID())
	}
	// At a stop the next start goes on with the move, or deletes the copy that the metadata does not name.
	if err != nil && u.ctx.Err() == nil {
		return errors.Join(err, files.Abandon())
	}
	return err
}

func (u *Upkeep) copyMost(p *replica.Partition, m *Move, files *logdirs.Move) error {
	throttle := u.pace(func() float64 {
		if !u.isWanted(m) {
			return flow.NoLimit
		}
		return float64(u.Replicas.Settings().Int64("replica.alter.log.dirs.io.max.bytes.per.second"))
	})
	pace := func(bytes int) error {
		if m.SizeBytes.Add(int64(bytes)); !u.isWanted(m) {
			return errCalledOff
		}
		return throttle(bytes)
	}
	for {
		bytes, endOffset, err := files.Advance(pace)
		if errors.Is(err, commitlog.ErrGone) {
			continue
		} else if err != nil {
			return err
		}
		// Writes are refused until the controller has answered, so first see, by a request that changes nothing, that one does.
		if m.EndOffset.Store(endOffset); bytes < lastPassBytes {
			ctx, cancel := context.WithTimeout(u.ctx, time.Second)
			err = u.place(ctx, p, p.Dir())
			if cancel(); err == nil {
				return pace(0)
			}
			u.rest(placeRetry, u.applied)
		}
		if err := pace(0); err != nil {
			return err
		}
	}
}

func (u *Upkeep) place(ctx context.Context, p *replica.Partition, dir protocol.UUID) error {
	described := u.described(p.ID())
	if described == nil {
		return kerr.UnknownTopicOrPartition
	}
	return u.controller.Place(ctx, controller.Placed{Replica: p.ID(), Dir: dir}, described.PartitionEpoch)
}

// switchOver returns once the replica has been opened from its new directory, or is certain never to be.
func (u *Upkeep) switchOver(p *replica.Partition, dir protocol.UUID) error {
	for isAccepted := false; u.ctx.Err() == nil; u.rest(placeRetry, u.applied) {
		if u.Replicas.Held(p.ID()) != p {
			return nil // moved, or else deleted together with its copy
		}
		if !isAccepted {
			err := u.place(u.ctx, p, dir)
			if isAccepted = err == nil; errors.Is(err, kerr.LogDirNotFound) {
				return err
			}
		}
	}
	return u.ctx.Err()
}
