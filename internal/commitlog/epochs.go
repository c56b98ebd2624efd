package commitlog

import "sort"

const noEpoch = -1

// epochStart is the first offset that the leader of an epoch wrote.
type epochStart struct {
	epoch  int32
	offset int64
}

// epochHistory ascends in both epoch and offset. It comes from the stored batches alone, so an epoch in which
// nothing was written has no entry. The first entry may lie below the log's start.
type epochHistory []epochStart

func (h epochHistory) last() int32 {
	if len(h) == 0 {
		return noEpoch
	}
	return h[len(h)-1].epoch
}

// below returns how many epochs start below offset.
func (h epochHistory) below(offset int64) int {
	return sort.Search(len(h), func(i int) bool { return h[i].offset >= offset })
}

// at returns the epoch that offset was written in.
func (h epochHistory) at(offset int64) int32 { return h[:h.below(offset+1)].last() }

// from drops the epochs before that of the last deleted record, by which a follower at start is checked.
func (h epochHistory) from(start int64) epochHistory { return h[max(0, h.below(start)-1):] }

// LastEpoch returns the leader epoch of the last batch, or -1.
func (l *Log) LastEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.epochs.last()
}

// EpochAt returns the leader epoch that offset was written in, or -1. For the log's end it is the last.
func (l *Log) EpochAt(offset int64) int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.epochs.at(min(offset, l.end.Load()))
}

// EpochEnd returns the largest epoch of the log that is not above the one given, and the offset where it
// ends. For an epoch below the first it returns that epoch and the offset where the first one starts, and
// for a log without epochs -1 twice.
func (l *Log) EpochEnd(epoch int32) (found int32, endOffset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.state.epochs
	above := sort.Search(len(h), func(i int) bool { return h[i].epoch > epoch })
	switch {
	case len(h) == 0:
		return noEpoch, -1
	case above == len(h):
		return h.last(), l.end.Load()
	case above == 0:
		return epoch, max(h[0].offset, l.start.Load())
	}
	return h[above-1].epoch, h[above].offset
}
