package fetcher

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

// session is the fetcher's side of a fetch session. A request names only the partitions whose position changed.
type session struct {
	options *Options
	id      int32
	epoch   int32 // of the next request; 0 starts a new session

	partitions map[protocol.PartitionID]*partition
	active     int          // how many of them the leader's session holds
	stale      []*partition // those that the leader's session is wrong about
	resting    map[*partition]time.Time
}

type partition struct {
	id       protocol.PartitionID
	sink     Sink // nil once removed
	isStale  bool
	isActive bool
	position Position // what the leader's session holds, if isActive
	backoff  time.Duration
	// hasDropped says that the leader's session counts an answer as told which no sink took. A session tells of a high
	// watermark only once, so it must forget the partition, however short its rest.
	hasDropped bool
}

func newSession(options *Options) *session {
	return &session{
		options: options, partitions: map[protocol.PartitionID]*partition{}, resting: map[*partition]time.Time{},
	}
}

func (s *session) set(id protocol.PartitionID, sink Sink) {
	p := s.partitions[id]
	if p == nil {
		p = &partition{id: id}
		s.partitions[id] = p
	}
	p.sink, p.backoff = sink, 0
	delete(s.resting, p)
	s.markStale(p)
}

func (s *session) markStale(p *partition) {
	if !p.isStale {
		p.isStale = true
		s.stale = append(s.stale, p)
	}
}

// restart makes the next request a full one. That request also closes the old session.
func (s *session) restart() {
	s.epoch, s.active = 0, 0
	for _, p := range s.partitions {
		p.isActive = false
		s.markStale(p)
	}
}

func (s *session) rest(p *partition, now time.Time) {
	p.backoff = s.options.nextBackoff(p.backoff)
	s.resting[p] = now.Add(p.backoff)
}

// nextRequest returns the request to send. With nothing to fetch it returns nil, and how long that will last.
func (s *session) nextRequest(now time.Time) (*kmsg.FetchRequest, time.Duration) {
	for p, until := range s.resting {
		if !until.After(now) {
			delete(s.resting, p)
			s.markStale(p)
		}
	}
	req := s.options.newRequest()
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	for _, p := range s.stale {
		p.isStale = false
		s.update(req, p, now)
	}
	clear(s.stale)
	s.stale = s.stale[:0]

	untilRested := time.Duration(math.MaxInt64)
	for _, until := range s.resting {
		untilRested = min(untilRested, until.Sub(now))
	}
	if s.active == 0 && len(req.ForgottenTopics) == 0 {
		return nil, untilRested
	}
	// A full request does not wait, as it has no session by which it could be interrupted, unless the leader
	// grants none.
	if s.epoch != 0 || s.id == noSession {
		req.MaxWaitMillis = int32((min(s.options.MaxWait, untilRested) + time.Millisecond - 1).Milliseconds())
	}
	req.SessionID = max(req.SessionID, 0)
	return req, 0
}

// noSession as the id records that the leader declined to keep a session.
const noSession = -1

// update adds to req what brings the leader's session up to date on p.
func (s *session) update(req *kmsg.FetchRequest, p *partition, now time.Time) {
	_, isResting := s.resting[p]
	if p.hasDropped && p.isActive && p.sink != nil && !isResting {
		s.resting[p], isResting = now, true
	}
	if p.hasDropped = false; p.sink != nil && !isResting {
		position, err := p.sink.Position()
		if err == nil {
			s.fetch(req, p, position)
			return
		}
		s.rest(p, now)
	}
	if p.isActive {
		p.isActive = false
		s.active--
		req.ForgottenTopics = append(req.ForgottenTopics,
			kmsg.FetchRequestForgottenTopic{TopicID: p.id.TopicID, Partitions: []int32{p.id.Partition}})
	}
	if p.sink == nil {
		delete(s.partitions, p.id)
	}
}

func (s *session) fetch(req *kmsg.FetchRequest, p *partition, position Position) {
	if !p.isActive {
		p.isActive = true
		s.active++
	} else if position == p.position {
		return
	}
	p.position = position
	if n := len(req.Topics); n == 0 || req.Topics[n-1].TopicID != p.id.TopicID {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: p.id.TopicID})
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.PartitionMaxBytes = p.id.Partition, s.options.PartitionMaxBytes
	asked.CurrentLeaderEpoch, asked.LastFetchedEpoch = position.LeaderEpoch, position.LastEpoch
	asked.FetchOffset, asked.LogStartOffset = position.Offset, position.StartOffset
	topic := &req.Topics[len(req.Topics)-1]
	topic.Partitions = append(topic.Partitions, asked)
}

func (s *session) receive(resp *kmsg.FetchResponse) error {
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return err
	}
	now := time.Now()
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			p := s.partitions[protocol.PartitionID{TopicID: topic.TopicID, Partition: answer.Partition}]
			if p == nil || !p.isActive {
				continue
			}
			if err := p.sink.Receive(p.position, answer); err != nil {
				p.hasDropped = answer.ErrorCode == 0
				s.rest(p, now)
			} else {
				p.backoff = 0
			}
			s.markStale(p)
		}
	}
	switch {
	case resp.SessionID != 0:
		s.id, s.epoch = resp.SessionID, s.epoch%math.MaxInt32+1
	case s.epoch == 0:
		s.id = noSession
		s.restart()
	default: // the session ended with its last partition
		s.id = 0
		s.restart()
	}
	return nil
}
