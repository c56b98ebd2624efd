package commitlog

import (
	"slices"
	"sort"

	"github.com/klamm-io/klamm/internal/batch"
)

// sieve decides what one round of cleaning leaves of each batch. It must see them all, in order.
type sieve struct {
	// keys covers the offsets from begin to end. Earlier rounds have cleaned what is below begin, and no batch
	// that reaches past end loses a tombstone or gets a horizon.
	keys       *keyMap
	begin, end int64
	nowMs      int64
	// horizonMs is what this round stamps. mayPurge lets it drop what earlier rounds have stamped.
	horizonMs int64
	mayPurge  bool

	aborted map[int64][]transaction // by producer, in order
	// landmarks are the base offsets of batches that say more than their records do: those that a producer may
	// still retry, and each leader epoch's first. Replicas that replay or copy the log need them.
	landmarks map[int64]bool
	live      map[int64]lastSeen

	// open says, by producer, what the transaction that the sieve is in had and still has.
	open map[int64]remains
	// nextHorizonMs is the earliest of those that are left, or 0.
	nextHorizonMs int64

	keep    []bool
	scratch []byte
}

// lastSeen tells a live producer's last batch from its others.
type lastSeen struct {
	epoch     int16
	timestamp int64
}

type remains struct{ hadRecords, hasRecords bool }

func (l *Log) newSieve(round Round, cleaned int64) sieve {
	nowMs := round.Now.UnixMilli()
	s := sieve{
		begin: cleaned, nowMs: nowMs, horizonMs: nowMs + round.DeleteRetention.Milliseconds(), mayPurge: round.OthersCleaned >= cleaned,
		aborted: map[int64][]transaction{}, landmarks: map[int64]bool{}, live: map[int64]lastSeen{}, open: map[int64]remains{},
	}
	for _, seg := range l.segments {
		for _, a := range seg.aborts {
			s.aborted[a.producerID] = append(s.aborted[a.producerID], a.transaction)
		}
	}
	for _, e := range l.state.epochs {
		s.landmarks[e.offset] = true
	}
	for id, p := range l.state.producers {
		if p.isExpired(nowMs, l.config.ProducerExpiry) {
			continue
		}
		s.live[id] = lastSeen{p.epoch, p.lastTimestamp}
		for _, b := range p.batches {
			s.landmarks[b.firstOffset] = true
		}
	}
	return s
}

func (s *sieve) isAborted(b batch.Batch) bool {
	if !b.IsTransactional() {
		return false
	}
	all := s.aborted[b.ProducerID()]
	i := sort.Search(len(all), func(i int) bool { return all[i].markerOffset > b.BaseOffset() })
	return i < len(all) && all[i].firstOffset <= b.BaseOffset()
}

// sift returns b itself if it stays as it is, and nil if it goes. Any other result is valid until the next call.
func (s *sieve) sift(b batch.Batch) (batch.Batch, error) {
	switch {
	case b.BaseOffset() >= s.end:
		return b, nil
	case b.IsControl():
		return s.siftMarker(b)
	}
	left, err := s.siftRecords(b)
	if b.IsTransactional() {
		r := s.open[b.ProducerID()]
		r.hadRecords, r.hasRecords = r.hadRecords || b.Count() > 0, r.hasRecords || left != nil && left.IsTransactional()
		s.open[b.ProducerID()] = r
	}
	if left == nil && s.landmarks[b.BaseOffset()] {
		left = s.shellOf(b)
	}
	return left, err
}

func (s *sieve) siftRecords(b batch.Batch) (batch.Batch, error) {
	if b.Count() == 0 || s.isAborted(b) {
		return nil, nil
	}
	purges, hasTombstone, hasValue := s.isPurgeable(b), false, false
	s.keep = s.keep[:0]
	err := b.Records(func(r *batch.Record) error {
		// Records without a key are from before the topic was compacted. As in Kafka, they go.
		isKept := r.Offset >= s.end || r.Key != nil && !s.keys.hasLater(r.Key, r.Offset) && (r.Value != nil || !purges)
		s.keep = append(s.keep, isKept)
		hasTombstone, hasValue = hasTombstone || isKept && r.Value == nil, hasValue || isKept && r.Value != nil
		return nil
	})
	if err != nil || !slices.Contains(s.keep, true) {
		return nil, err
	}
	stamp := int64(batch.NoHorizon)
	if hasTombstone && b.LastOffset() < s.end {
		stamp = s.await(b)
	}
	// Replicas drop tombstones at different times. Were those to need their marker, a follower could copy them from
	// one leader, find the marker gone at the next, and hold the transaction open for good.
	detaches := b.IsTransactional() && !hasValue && b.LastOffset() < s.end
	if stamp == batch.NoHorizon && !detaches && !slices.Contains(s.keep, false) {
		return b, nil
	}
	left, err := s.thin(b, s.keep, stamp)
	if err == nil && detaches {
		left.Detach()
	}
	return left, err
}

func (s *sieve) siftMarker(b batch.Batch) (batch.Batch, error) {
	if _, isMarker := b.Marker(); !isMarker {
		return b, nil
	}
	r := s.open[b.ProducerID()]
	delete(s.open, b.ProducerID())
	last, isLive := s.live[b.ProducerID()]
	switch {
	case r.hasRecords || s.landmarks[b.BaseOffset()] || isLive && last == lastSeen{b.ProducerEpoch(), b.MaxTimestamp()}:
		return b, nil
	case !r.hadRecords && s.isPurgeable(b):
		// Its records went in an earlier round, so the other replicas, being as far, have dropped them too.
		return nil, nil
	}
	if stamp := s.await(b); stamp != batch.NoHorizon {
		return s.thin(b, []bool{true}, stamp)
	}
	return b, nil
}

func (s *sieve) isPurgeable(b batch.Batch) bool {
	horizonMs := b.DeleteHorizon()
	return s.mayPurge && horizonMs != batch.NoHorizon && horizonMs <= s.nowMs && b.LastOffset() < s.begin
}

// await notes that b stays until its horizon, and returns the one to stamp if it has none yet.
func (s *sieve) await(b batch.Batch) (stamp int64) {
	horizonMs := b.DeleteHorizon()
	if stamp = batch.NoHorizon; horizonMs == batch.NoHorizon {
		horizonMs, stamp = s.horizonMs, s.horizonMs
	}
	if s.nextHorizonMs == 0 || horizonMs < s.nextHorizonMs {
		s.nextHorizonMs = max(horizonMs, 1)
	}
	return stamp
}

func (s *sieve) thin(b batch.Batch, keep []bool, stamp int64) (batch.Batch, error) {
	left, err := b.Thin(s.scratch[:0], keep, stamp)
	s.scratch = left
	return left, err
}

// shellOf returns the least that can hold the place of b. A marker stays whole, since clients expect its record.
func (s *sieve) shellOf(b batch.Batch) batch.Batch {
	if b.IsControl() || b.Count() == 0 {
		return b
	}
	s.scratch = b.Emptied(s.scratch[:0])
	return s.scratch
}
