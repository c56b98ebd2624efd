package sim

import "sort"

// record has a value that no other has.
type record struct {
	epoch int32
	value uint64
}

// log is a partition on disk. It is an isr.History.
type log struct {
	records       []record
	synced        int64
	highWatermark int64
}

func (l *log) EndOffset() int64 { return int64(len(l.records)) }

func (l *log) EpochEnd(epoch int32) (found int32, endOffset int64) {
	if len(l.records) == 0 {
		return -1, -1
	}
	end := sort.Search(len(l.records), func(i int) bool { return l.records[i].epoch > epoch })
	if end == 0 {
		return epoch, 0
	}
	return l.records[end-1].epoch, int64(end)
}

func (l *log) lastEpoch() int32 {
	if len(l.records) == 0 {
		return -1
	}
	return l.records[len(l.records)-1].epoch
}

func (l *log) sync() { l.synced = l.EndOffset() }

func (l *log) truncate(offset int64) {
	l.records = l.records[:offset:offset] // messages in flight share the old array
	l.synced, l.highWatermark = min(l.synced, offset), min(l.highWatermark, offset)
}

// holds reports whether the log begins with the given records. Each value is appended once, after one history, so
// the last of them vouches for the rest, unless a follower has skipped a divergence: that is checked on commit.
func (l *log) holds(prefix []record) bool {
	n := len(prefix)
	return n == 0 || len(l.records) >= n && l.records[n-1] == prefix[n-1]
}
