package replica

import (
	"sync"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/batch"
)

// Traffic counts what has passed through one topic's replicas on this broker. Sizes are of batches as stored.
type Traffic struct {
	Topic string
	// Records and BytesIn are what producers and mirror links have appended, and BytesOut what consumers were sent.
	Records, BytesIn, BytesOut atomic.Int64
	// ReplicationBytesIn and ReplicationBytesOut are between leaders and followers.
	ReplicationBytesIn, ReplicationBytesOut atomic.Int64

	isOver atomic.Bool
}

// IsOver reports whether the topic's last replica here is gone. Another Traffic counts those that come later.
func (t *Traffic) IsOver() bool { return t.isOver.Load() }

func (t *Traffic) appended(records int64, sizeBytes int) {
	t.Records.Add(records)
	t.BytesIn.Add(int64(sizeBytes))
}

func (t *Traffic) appendedAll(batches []byte) {
	for b, rest, err := batch.Next(batches); err == nil; b, rest, err = batch.Next(rest) {
		t.appended(int64(b.Count()), len(b))
	}
}

func (t *Traffic) sent(to *reader, sizeBytes int) {
	if to.isFollower() {
		t.ReplicationBytesOut.Add(int64(sizeBytes))
	} else {
		t.BytesOut.Add(int64(sizeBytes))
	}
}

// newTraffics holds the counters that TakeNewTraffic has yet to hand out.
type newTraffics struct {
	mu  sync.Mutex
	all []*Traffic
}

func (n *newTraffics) add(topic string) *Traffic {
	t := &Traffic{Topic: topic}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all = append(n.all, t)
	return t
}

// TakeNewTraffic returns the counters of the topics that have got their first replica here since the last call.
func (s *Set) TakeNewTraffic() (taken []*Traffic) {
	s.traffics.mu.Lock()
	defer s.traffics.mu.Unlock()
	taken, s.traffics.all = s.traffics.all, nil
	return taken
}
