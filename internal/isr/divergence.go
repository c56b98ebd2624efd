package isr

// History is a log, as far as its leader epochs go.
type History interface {
	// EpochEnd returns the largest stored epoch that is not above the given one, and the offset after its last
	// record. Below the first stored epoch it returns the given one and where the first begins; with no epoch
	// stored, -1 and -1.
	EpochEnd(epoch int32) (found int32, endOffset int64)
	EndOffset() int64
}

// EpochEnd is where an epoch ends in some log.
type EpochEnd struct {
	Epoch     int32
	EndOffset int64
}

// EndOfEpoch is History.EpochEnd with an answer for every log: in one that holds no record, each epoch ends at
// the log's end. A Java consumer resets its position when told that its epoch is undefined.
func EndOfEpoch(log History, epoch int32) EpochEnd {
	if found, end := log.EpochEnd(epoch); end >= 0 {
		return EpochEnd{Epoch: found, EndOffset: end}
	}
	return EpochEnd{Epoch: epoch, EndOffset: log.EndOffset()}
}

// Divergence reports whether a reader whose last record has lastEpoch, and ends at offset, holds records that the
// leader does not. If so, it returns what the leader answers. A lastEpoch of -1 means no record.
func Divergence(leader History, lastEpoch int32, offset int64) (EpochEnd, bool) {
	if lastEpoch < 0 {
		return EpochEnd{}, false
	}
	end := EndOfEpoch(leader, lastEpoch)
	return end, end.Epoch < lastEpoch || end.EndOffset < offset
}

// Remains is a log, as far as its deleted records go.
type Remains interface {
	StartOffset() int64
	EndOffset() int64
	// EpochAt returns the epoch of a record, which may be the last deleted one, or -1 if that is not known.
	EpochAt(offset int64) int32
}

// IsOutOfRange reports whether a follower must begin again at the leader's start. Where two logs part among records
// that the leader no longer has, Divergence cannot say. So one that ends where the leader's records begin must too,
// unless its last record is known to be the leader's.
func IsOutOfRange(leader Remains, lastEpoch int32, offset int64) bool {
	start := leader.StartOffset()
	if offset < start || lastEpoch < 0 || offset > leader.EndOffset() {
		return offset < start
	}
	known := leader.EpochAt(offset - 1)
	return known < 0 || offset == start && known != lastEpoch
}

// TruncationPoint returns where a follower cuts its log on that answer. What is left may still diverge, in an
// earlier epoch: the next fetch finds out.
func TruncationPoint(follower History, answer EpochEnd) int64 {
	return min(answer.EndOffset, EndOfEpoch(follower, answer.Epoch).EndOffset)
}
