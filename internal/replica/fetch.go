package replica

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// Origin is the connection that a fetch came in on.
type Origin struct {
	Listener  string
	Principal string
	Rights    Rights // nil for all
}

// Rights says which topics a reader may read.
type Rights interface{ MayRead(topic string) bool }

// RepairingReplica is the replica id of a broker that reads as a consumer to repair its own log. A standby serves it too.
const RepairingReplica = -4

// reader is who a fetch is from.
type reader struct {
	version     int16
	replica     int32 // negative for a consumer
	brokerEpoch int64
	visibility  Visibility
	rack        string
	listener    string
	principal   string
	rights      Rights
}

func (r *reader) isFollower() bool { return r.replica >= 0 }

// isClient is false for the brokers, from which a standby hides nothing.
func (r *reader) isClient() bool { return !r.isFollower() && r.replica != RepairingReplica }

func newReader(req *kmsg.FetchRequest, from Origin) reader {
	r := reader{
		version: req.Version, replica: req.ReplicaID, brokerEpoch: -1, rack: req.Rack, listener: from.Listener,
		principal: from.Principal, rights: from.Rights,
	}
	if req.Version >= 15 {
		r.replica, r.brokerEpoch = req.ReplicaState.ID, req.ReplicaState.Epoch
	}
	switch {
	case r.isFollower():
		r.visibility = SeeAll
	case req.IsolationLevel == 1:
		r.visibility = SeeStable
	}
	return r
}

// fetch is one Fetch request while it is served.
type fetch struct {
	set      *Set
	settings *brokerSettings
	session  *session
	reader   reader
	maxBytes int

	// From the last pass over the visited entries.
	bytes int
	// isUrgent is set by what a reader must hear of at once, however few bytes there are.
	isUrgent bool
	// throttleRest is how long a throttle withholds records that are there.
	throttleRest time.Duration
}

// Fetch serves a Fetch request. It waits as the request asks, or until ctx ends, and gives
// send the reply, which is valid only during that call.
func (s *Set) Fetch(ctx context.Context, req *kmsg.FetchRequest, from Origin, send func(*wire.FetchReply) error) error {
	now := time.Now()
	f := fetch{set: s, settings: s.settings.Load(), reader: newReader(req, from)}
	var err error
	if f.session, err = s.sessions.acquire(req, &f.reader, f.settings.sessionSlots, now); err != nil {
		return send(&wire.FetchReply{ErrorCode: protocol.Code(err)})
	}
	f.maxBytes = min(int(req.MaxBytes), f.settings.maxFetchBytes)
	minBytes := min(int(req.MinBytes), f.maxBytes)
	deadline := now.Add(time.Duration(req.MaxWaitMillis) * time.Millisecond)
	for {
		f.pass(now)
		if f.isUrgent || f.bytes >= minBytes || !now.Before(deadline) || len(f.session.entries) == 0 || ctx.Err() != nil {
			break
		}
		if f.session.interrupted.Swap(false) {
			break
		}
		f.wait(ctx, deadline.Sub(now))
		now = time.Now()
	}
	// The reader may send its next request the moment that it has this reply, on any connection.
	reply := f.finish(now)
	defer reply.release()
	f.session.release()
	return send(&reply.FetchReply)
}

// pass reads the entries that have news, and again those of the earlier passes, within the request's size.
func (f *fetch) pass(now time.Time) {
	f.session.dequeue()
	f.bytes, f.isUrgent, f.throttleRest = 0, false, 0
	for _, e := range f.session.visited {
		f.read(e, now)
		f.bytes += e.answer.Size()
	}
}

func (f *fetch) wait(ctx context.Context, limit time.Duration) {
	if f.throttleRest > 0 {
		limit = min(limit, f.throttleRest)
	}
	s := f.session
	if s.timer == nil {
		s.timer = time.NewTimer(limit)
	} else {
		s.timer.Reset(limit)
	}
	defer s.timer.Stop()
	defer protocol.BeginWait(ctx).End()
	select {
	case <-s.news:
	case <-s.timer.C:
	case <-ctx.Done():
	}
}

// finish builds the reply, and queues the entries that the next fetch must visit whatever it names.
func (f *fetch) finish(now time.Time) *pooledReply {
	s, reply := f.session, newPooledReply(len(f.session.visited))
	if !s.closed.Load() {
		reply.SessionID = s.id
	}
	for _, e := range s.visited {
		if e.hasMore && e.answer.Size() == 0 {
			s.enqueue(e) // ahead of those that were served, so that none starves
		}
	}
	for _, e := range s.visited {
		e.isVisited = false
		answer := &e.answer
		isNews := answer.Size() > 0 || answer.ErrorCode != 0 || answer.PreferredReplica >= 0 || answer.DivergingEnd >= 0
		if isNews {
			s.enqueue(e)
		}
		if size := answer.Size(); size > 0 {
			e.partition.topic.traffic.sent(&f.reader, size)
		}
		if e.isThrottled {
			f.set.leaderThrottle.Charge(answer.Size(), now)
		}
		if isNews || answer.HighWatermark != e.sentHighWatermark || answer.StartOffset != e.sentStartOffset {
			e.sentHighWatermark, e.sentStartOffset = answer.HighWatermark, answer.StartOffset
			reply.add(e)
			f.describeLeader(reply, answer.LeaderID)
		}
		e.answer.Bytes, e.answer.Aborted = nil, nil
	}
	clear(s.visited)
	s.visited = s.visited[:0]
	return reply
}

// describeLeader adds the address of a leader that the reply points a consumer to.
func (f *fetch) describeLeader(reply *pooledReply, id int32) {
	if id < 0 || f.reader.isFollower() || slices.ContainsFunc(reply.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == id }) {
		return
	}
	if b, ok := DescribeBroker(f.set.Image().Broker(id), f.reader.listener); ok {
		reply.Brokers = append(reply.Brokers, kmsg.FetchResponseBroker(b))
	}
}
