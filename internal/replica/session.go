package replica

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// session is the set of partitions that one reader fetches. A fetch visits only the entries on the queue, so its
// cost follows what changed. A fetch without a session gets one that is not cached and ends with it.
type session struct {
	id        int32  // 0 if it is not cached
	byID      bool   // whether topics are named by id
	owner     string // the principal that opened it
	lastUsed  atomic.Int64
	nextEpoch atomic.Int32

	// inUse is held for the length of a fetch, and guards the fields up to the next blank line.
	inUse   sync.Mutex
	entries map[entryKey]*entry
	visited []*entry // by the current fetch
	timer   *time.Timer
	// counted of the entries are in the total of a cache.
	counted int
	total   *atomic.Int64

	closed atomic.Bool
	// interrupted ends the current wait, or else the next.
	interrupted atomic.Bool
	news        chan struct{}

	// mu guards the queue. Partitions take it under their own locks.
	mu    sync.Mutex
	queue []*entry
}

// entryKey has the topic's name or its id, as the reader does.
type entryKey struct {
	topic     string
	topicID   protocol.UUID
	partition int32
}

// entry is one partition in a session.
type entry struct {
	session *session
	key     entryKey
	asked   kmsg.FetchRequestTopicPartition

	isQueued    bool // under the session's mu
	isVisited   bool
	isForgotten bool

	// partition is the one whose lists the watches may be on.
	partition          *Partition
	onAppend, onCommit watch

	// placedIn is the directory that a follower had when asked was first read, if isPlaced.
	placedIn protocol.UUID
	isPlaced bool

	// The outcome of the last read.
	answer      wire.FetchedPartition
	records     commitlog.Range
	isThrottled bool
	hasMore     bool // the log has more for this reader than the answer holds

	// What the reader was last told.
	sentHighWatermark, sentStartOffset int64
}

func (s *session) enqueue(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !e.isQueued {
		e.isQueued = true
		s.queue = append(s.queue, e)
		flow.Nudge(s.news)
	}
}

// dequeue adds the queue to the entries that the current fetch visits.
func (s *session) dequeue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.queue {
		e.isQueued = false
		if !e.isVisited && !e.isForgotten {
			e.isVisited = true
			s.visited = append(s.visited, e)
		}
	}
	clear(s.queue)
	s.queue = s.queue[:0]
	select {
	case <-s.news:
	default:
	}
}

func (s *session) interrupt() {
	s.interrupted.Store(true)
	flow.Nudge(s.news)
}

// update takes in the partitions that a request names and forgets.
func (s *session) update(req *kmsg.FetchRequest) {
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			key := entryKey{topic: topic.Topic, topicID: topic.TopicID, partition: asked.Partition}
			e := s.entries[key]
			if e == nil {
				e = &entry{session: s, key: key, sentHighWatermark: math.MinInt64}
				e.onAppend.entry, e.onCommit.entry = e, e
				s.entries[key] = e
			}
			e.asked, e.isPlaced = asked, false
			s.enqueue(e)
		}
	}
	for _, topic := range req.ForgottenTopics {
		for _, partition := range topic.Partitions {
			if e := s.entries[entryKey{topic: topic.Topic, topicID: topic.TopicID, partition: partition}]; e != nil {
				s.forget(e)
			}
		}
	}
}

func (s *session) forget(e *entry) {
	delete(s.entries, e.key)
	e.isForgotten = true
	e.attach(nil)
}

// attach points the entry at another partition, or at none.
func (e *entry) attach(p *Partition) {
	if e.partition != nil && e.partition != p {
		e.partition.unwatch(e)
	}
	e.partition = p
}

// release ends a fetch.
func (s *session) release() {
	s.inUse.Unlock()
	s.emptyIfClosed()
}

// emptyIfClosed takes a closed session's entries off their partitions, unless a fetch is under way, whose release
// then does.
func (s *session) emptyIfClosed() {
	if s.closed.Load() && s.inUse.TryLock() {
		for _, e := range s.entries {
			s.forget(e)
		}
		s.recount()
		s.inUse.Unlock()
	}
}

// recount brings the cache's total up to date, and reports whether this session has taken it past its bound.
func (s *session) recount() (overflows bool) {
	more := len(s.entries) - s.counted
	if s.total == nil || more == 0 {
		return false
	}
	s.counted += more
	return s.total.Add(int64(more)) > maxSessionEntries && more > 0
}

func (s *session) idleFor(now time.Time) time.Duration {
	return now.Sub(time.UnixMilli(s.lastUsed.Load()))
}
