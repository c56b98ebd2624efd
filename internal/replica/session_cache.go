package replica

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// The session epochs with a meaning of their own.
	epochOpen        = 0
	epochSessionless = -1

	firstVersionWithTopicIDs = 13

	// sessionIdleLimit is how long a session is safe from eviction after its last fetch.
	sessionIdleLimit = 2 * time.Minute
	// sessionLifetime is how long an unused one is kept even if there is room, since it may hold on to deleted
	// partitions. By default its reader's connection has been closed by then.
	sessionLifetime = 10 * time.Minute
	// maxSessionEntries bounds the partitions in all of consumers' cached sessions together.
	maxSessionEntries = 250_000
)

// sessionCache holds the open sessions. Using one takes no lock that readers share.
type sessionCache struct {
	byID    sync.Map // int32 to *session
	size    atomic.Int64
	entries atomic.Int64 // of consumers' sessions
}

// acquire returns the request's session, in use and up to date.
func (c *sessionCache) acquire(req *kmsg.FetchRequest, from *reader, slots int, now time.Time) (*session, error) {
	if req.Version < 7 || req.SessionEpoch == epochOpen || req.SessionEpoch == epochSessionless {
		return c.open(req, from, slots, now), nil
	}
	s := c.find(req.SessionID, from)
	if s == nil {
		return nil, kerr.FetchSessionIDNotFound
	}
	if s.byID != (req.Version >= firstVersionWithTopicIDs) {
		return nil, kerr.FetchSessionTopicIDError
	}
	if !s.nextEpoch.CompareAndSwap(req.SessionEpoch, req.SessionEpoch%math.MaxInt32+1) {
		s.interrupt() // a follower does this on purpose, to add partitions without waiting
		return nil, kerr.InvalidFetchSessionEpoch
	}
	if !s.inUse.TryLock() {
		s.interrupt() // the reader has moved on from the fetch that waits
		s.inUse.Lock()
	}
	if s.closed.Load() {
		s.release()
		return nil, kerr.FetchSessionIDNotFound
	}
	s.lastUsed.Store(now.UnixMilli())
	if s.update(req); s.recount() || len(s.entries) == 0 {
		c.close(s)
	}
	return s, nil
}

// find hides a session from all but its owner, since its replies name its topics.
func (c *sessionCache) find(id int32, from *reader) *session {
	if s, ok := c.byID.Load(id); ok && s.(*session).owner == from.principal {
		return s.(*session)
	}
	return nil
}

func (c *sessionCache) open(req *kmsg.FetchRequest, from *reader, slots int, now time.Time) *session {
	if old := c.find(req.SessionID, from); old != nil {
		c.close(old)
	}
	s := &session{
		byID: req.Version >= firstVersionWithTopicIDs, owner: from.principal, entries: map[entryKey]*entry{}, news: make(chan struct{}, 1),
	}
	s.inUse.Lock()
	s.nextEpoch.Store(1)
	s.lastUsed.Store(now.UnixMilli())
	s.update(req)
	wanted := req.Version >= 7 && req.SessionEpoch == epochOpen
	if wanted && !from.isFollower() {
		s.total = &c.entries
	}
	if !wanted || !c.makeRoom(from, s.recount(), slots, now) {
		s.closed.Store(true)
		return s
	}
	for taken := true; taken; {
		s.id = 1 + rand.Int32N(math.MaxInt32)
		_, taken = c.byID.LoadOrStore(s.id, s)
	}
	c.size.Add(1)
	return s
}

// makeRoom reports whether a new session may be cached. A full cache gives up its least recently used session
// if that is idle, or if a follower asks.
func (c *sessionCache) makeRoom(from *reader, hasTooManyEntries bool, slots int, now time.Time) bool {
	fits := func() bool { return !hasTooManyEntries || c.entries.Load() <= maxSessionEntries }
	oldest := c.sweep(now)
	if c.size.Load() < int64(slots) && fits() {
		return true
	}
	if oldest == nil || !from.isFollower() && oldest.idleFor(now) < sessionIdleLimit {
		return false
	}
	c.close(oldest)
	return fits()
}

// sweep closes the sessions that are past their lifetime, and returns the least recently used of the rest.
func (c *sessionCache) sweep(now time.Time) (oldest *session) {
	for _, cached := range c.byID.Range {
		if s := cached.(*session); s.idleFor(now) >= sessionLifetime {
			c.close(s)
		} else if oldest == nil || s.lastUsed.Load() < oldest.lastUsed.Load() {
			oldest = s
		}
	}
	return oldest
}

func (c *sessionCache) close(s *session) {
	if c.byID.CompareAndDelete(s.id, s) {
		c.size.Add(-1)
	}
	s.closed.Store(true)
	s.interrupt()
	s.emptyIfClosed()
}
