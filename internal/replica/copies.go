package replica

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds what links do to a partition that clients may not write to.

// HoldWrites has every partition refuse the writes of clients and coordinators, or take them again. A primary holds
// them from its start until it knows that it has not been superseded.
func (s *Set) HoldWrites(hold bool) { s.holdsWrites.Store(hold) }

// checkWrite says why a leader takes no write of its own.
func (p *Partition) checkWrite() error {
	switch {
	case p.access.Reads && p.access.Copies:
		return protocol.Errorf(kerr.PolicyViolation, "Topic '%s' is a read-only copy that a link keeps. See klamm link status.", p.name.Topic)
	case !p.access.Writes || p.set.holdsWrites.Load():
		return kerr.NotLeaderForPartition
	}
	return nil
}

// checkRead hides a standby's partitions, whose leaders and epochs are not those that clients are told of.
func (p *Partition) checkRead() error {
	if !p.access.Reads {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// IsWritable reports whether this cluster is where the partition is written.
func (p *Partition) IsWritable() bool {
	p.mu.Lock()
	defer p.unlock()
	return p.access.Writes
}

// Standing is a leader's log at one moment.
type Standing struct {
	Start     int64 `cbor:"1,keyasint"`
	End       int64 `cbor:"2,keyasint"`
	LastEpoch int32 `cbor:"3,keyasint"`
	// LeaderEpoch is that of the leadership, which began with the log at Inherited.
	LeaderEpoch int32         `cbor:"4,keyasint"`
	Inherited   metadata.Fork `cbor:"5,keyasint"`
	// Committed ends at the high watermark.
	Committed metadata.Fork `cbor:"6,keyasint"`
	// IsSettled says that the log is committed, and that no in-sync replica holds more: without a new write, no
	// election can change it.
	IsSettled bool `cbor:"7,keyasint"`
}

// Standing fails unless this broker leads.
func (p *Partition) Standing() (Standing, error) {
	p.mu.Lock()
	defer p.unlock()
	if err := p.checkLeader(anyEpoch); err != nil {
		return Standing{}, err
	}
	forkAt := func(end int64) metadata.Fork { return metadata.Fork{Offset: end, LastEpoch: p.log.EpochAt(end - 1)} }
	s := Standing{
		Start: p.log.StartOffset(), End: p.log.EndOffset(), LastEpoch: p.log.LastEpoch(), LeaderEpoch: p.leaderEpoch,
		Inherited: forkAt(p.leader.Began()), Committed: forkAt(p.log.HighWatermark()),
	}
	s.IsSettled = s.Committed.Offset == s.End
	for _, id := range p.replicas {
		if end, inISR := p.leader.Progress(id); inISR && end != s.End {
			s.IsSettled = false
		}
	}
	return s, nil
}

// ShortestReplica returns an offset up to which every assigned replica has the log. It is 0 unless this broker leads.
func (p *Partition) ShortestReplica() int64 {
	p.mu.Lock()
	defer p.unlock()
	if p.checkLeader(anyEpoch) != nil {
		return 0
	}
	shortest := p.log.EndOffset()
	for _, id := range p.replicas {
		if end, _ := p.leader.Progress(id); id != p.set.self {
			shortest = min(shortest, max(end, 0))
		}
	}
	return shortest
}

// EpochBehindError refuses batches of a leader epoch above the partition's own, which must be raised first.
type EpochBehindError struct{ Epoch int32 }

func (e *EpochBehindError) Error() string {
	return fmt.Sprintf("the partition's leader epoch is below %d", e.Epoch)
}

// errMoved means that a log no longer ends where its caller last saw it.
var errMoved = errors.New("the log has moved")

func (p *Partition) checkCopy(end int64) error {
	switch {
	case p.checkLeader(anyEpoch) != nil || !p.access.Copies:
		return kerr.NotLeaderForPartition
	case p.log.EndOffset() != end:
		return errMoved
	}
	return nil
}

// AppendCopy appends batches that keep the offsets and leader epochs of another log, to a log that ends at end.
func (p *Partition) AppendCopy(end int64, batches []byte) error {
	var lastEpoch int32
	for b, rest, err := batch.Next(batches); err == nil; b, rest, err = batch.Next(rest) {
		lastEpoch = max(lastEpoch, b.LeaderEpoch())
	}
	_, err := p.appendAsLeader(anyEpoch, func() error { return p.checkCopy(end) }, func(now time.Time) error {
		if lastEpoch > p.leaderEpoch {
			return &EpochBehindError{lastEpoch}
		}
		err := p.log.AppendStamped(batches, now)
		if err == nil {
			p.topic.traffic.appendedAll(batches)
		}
		return err
	})
	return err
}

// RestartCopy empties a copy that ends at end, and has it begin at start.
func (p *Partition) RestartCopy(end, start int64) error {
	return p.rewindCopy(end, func() error { return p.log.Reset(start) })
}

// TruncateCopy cuts a copy that ends at end back to what it shares with its source.
func (p *Partition) TruncateCopy(end int64, source isr.EpochEnd) error {
	return p.rewindCopy(end, func() error { return p.log.Truncate(isr.TruncationPoint(p.log, source)) })
}

func (p *Partition) rewindCopy(end int64, rewind func() error) error {
	p.mu.Lock()
	defer p.unlock()
	if err := p.checkCopy(end); err != nil {
		return err
	}
	defer p.rewound()
	return rewind()
}

// FollowStart raises a copy's start offset toward its source's, as far as it is committed.
func (p *Partition) FollowStart(start int64) error {
	if start = min(start, p.log.HighWatermark()); start <= p.log.StartOffset() {
		return nil
	}
	defer p.startMoved()
	return p.log.AdvanceStart(start)
}

// checkRepair allows what a failover or a failback does while nothing else may read or write.
func (p *Partition) checkRepair() error {
	if p.stopped || p.access != (metadata.Access{}) {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// EndCopiedTransaction appends a marker for a transaction that began at a source, if that is still open. It is for
// a failover, or for a mirror that has been promoted.
func (p *Partition) EndCopiedTransaction(firstOffset int64, marker batch.Marker) error {
	allow := func() error {
		if p.access.Writes {
			return nil
		}
		return p.checkRepair()
	}
	_, err := p.appendAsLeader(anyEpoch, allow, func(now time.Time) (err error) {
		if slices.ContainsFunc(p.log.OpenTransactions(), func(t commitlog.ProducerState) bool { return t.TransactionStart == firstOffset }) {
			_, err = p.log.AppendInternal(batch.BuildMarker(marker, now.UnixMilli()), p.leaderEpoch, now)
		}
		return err
	})
	return err
}

// AppendRepair appends a coordinator's batch during a failover.
func (p *Partition) AppendRepair(b batch.Batch) error {
	_, err := p.appendAsLeader(anyEpoch, p.checkRepair, func(now time.Time) error {
		_, err := p.log.AppendInternal(b, p.leaderEpoch, now)
		return err
	})
	return err
}

// TailStart returns where a former primary's log leaves the copy that ended at fork.
func (p *Partition) TailStart(fork metadata.Fork) int64 {
	return max(0, isr.TruncationPoint(p.log, isr.EpochEnd{Epoch: fork.LastEpoch, EndOffset: fork.Offset}))
}

// CutTail removes a replica's tail during a failback, and reports whether it had one. A compacted log is emptied,
// since its tail may have replaced records before it.
func (p *Partition) CutTail(fork metadata.Fork) (had bool, err error) {
	p.mu.Lock()
	defer p.unlock()
	start := p.TailStart(fork)
	if err := p.checkRepair(); err != nil || p.log.EndOffset() <= start {
		return false, err
	}
	defer p.rewound()
	if p.Policy().Compacts {
		return true, p.log.Reset(0)
	}
	return true, p.log.Truncate(start)
}
