package controller

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// TickInterval is how often Tick is due when no event asks for it sooner.
	TickInterval = 250 * time.Millisecond
	// maxTickGap is the most time that one tick charges to the sessions. The rest of a longer gap is a pause of
	// the controller's own, in which it could not have heard anyone.
	maxTickGap = 2 * TickInterval
	// predecessorGrace is what the former controller's own broker gets, at least, to find the new controller.
	predecessorGrace = time.Second
)

// session is what the controller has heard from one run of a broker.
type session struct {
	epoch     int64
	startedMs int64 // 0 unless it registered in this term
	expires   time.Time
	heard     time.Time // zero until the first heartbeat of this term
	dead      bool      // its port refuses connections
	// caughtUp says that it has applied its own registration, and its fencing.
	caughtUp   bool
	failedDirs []protocol.UUID
	logEnds    map[protocol.PartitionID]LogEnd
	newLogEnds bool
}

func (s *session) alive(now time.Time) bool { return !s.dead && now.Before(s.expires) }

// Heartbeat says that a broker is alive, and what it has to report.
type Heartbeat struct {
	BrokerID    int32 `cbor:"1,keyasint"`
	BrokerEpoch int64 `cbor:"2,keyasint"`
	// AppliedEpoch is the epoch of this broker's registration in the image that it has applied, while that image
	// shows it fenced, and else 0. Only a broker that knows it leads nothing is unfenced.
	AppliedEpoch int64           `cbor:"3,keyasint,omitempty"`
	FailedDirs   []protocol.UUID `cbor:"4,keyasint,omitempty"`
	// LogEnds, unless empty, replaces what the broker has reported before.
	LogEnds []LogEnd `cbor:"5,keyasint,omitempty"`
}

// LogEnd is where a replica's log ends while its partition has no leader.
type LogEnd struct {
	TopicID   protocol.UUID `cbor:"1,keyasint"`
	Partition int32         `cbor:"2,keyasint"`
	// LeaderEpoch is the partition's, in the metadata. The report is void once that rises.
	LeaderEpoch int32 `cbor:"3,keyasint"`
	LastEpoch   int32 `cbor:"4,keyasint"`
	EndOffset   int64 `cbor:"5,keyasint"`
}

// Heartbeat renews a session. It decides nothing, so that its reply never waits for the log: due says that Tick
// has work to do. image may lag behind decisions that are not yet committed.
func (c *Controller) Heartbeat(image *metadata.Image, beat Heartbeat, now time.Time) (due bool, err error) {
	if err := checkEpoch(image, beat.BrokerID, beat.BrokerEpoch); err != nil {
		return false, err
	}
	s := c.sessions[beat.BrokerID]
	if s == nil || s.epoch != beat.BrokerEpoch {
		return false, nil // its registration is being replaced or removed
	}
	s.heard, s.expires, s.dead = now, now.Add(c.sessionTimeout), false
	s.caughtUp = beat.AppliedEpoch == beat.BrokerEpoch
	for _, dir := range beat.FailedDirs {
		if !slices.Contains(s.failedDirs, dir) {
			s.failedDirs = append(s.failedDirs, dir)
		}
	}
	if len(beat.LogEnds) > 0 {
		s.logEnds, s.newLogEnds = make(map[protocol.PartitionID]LogEnd, len(beat.LogEnds)), true
		for _, end := range beat.LogEnds {
			s.logEnds[protocol.PartitionID{TopicID: end.TopicID, Partition: end.Partition}] = end
		}
	}
	b := image.Broker(beat.BrokerID)
	return s.newLogEnds || mayUnfence(b, s) || slices.ContainsFunc(s.failedDirs, b.HasDir), nil
}

func mayUnfence(b *metadata.Broker, s *session) bool {
	return b.Fenced && !b.ShuttingDown && s.caughtUp
}

// checkEpoch refuses a request from any but the registered run of a broker.
func checkEpoch(image *metadata.Image, id int32, epoch int64) error {
	b := image.Broker(id)
	switch {
	case epoch > image.Cluster().LastBrokerEpoch:
		return kerr.NotController // only a later controller can have given that epoch
	case b == nil:
		return protocol.Errorf(kerr.BrokerIDNotRegistered, "Broker %d is not registered.", id)
	case b.Epoch != epoch:
		return protocol.Errorf(kerr.StaleBrokerEpoch, "Broker %d is registered with epoch %d, not %d.", id, b.Epoch, epoch)
	}
	return nil
}

// Refused says that a probe which began at since found the broker's port closed. Unless the broker has been
// heard meanwhile, the next Tick fences it.
func (c *Controller) Refused(id int32, epoch int64, since time.Time) {
	if s := c.sessions[id]; s != nil && s.epoch == epoch && !s.heard.After(since) {
		s.dead = true
	}
}

// Succeed says that the controller before this one, on the given node, was last heard at lastHeard. The broker
// in that process has been silent as long, so its session does not start afresh.
func (c *Controller) Succeed(image *metadata.Image, node int32, lastHeard, now time.Time) {
	b, s := image.Broker(node), c.sessions[node]
	if b == nil || !b.Combined || !s.heard.IsZero() {
		return
	}
	left := max(lastHeard.Add(c.sessionTimeout).Sub(now), predecessorGrace)
	s.expires = now.Add(min(left, c.sessionTimeout))
}

// Tick acts on the time and on what heartbeats and probes have brought. With nothing to do, its cost follows the
// number of brokers only.
func (c *Controller) Tick(image *metadata.Image, now time.Time) Decision {
	if pause := now.Sub(c.lastTick) - maxTickGap; pause > 0 {
		for _, s := range c.sessions {
			if s.expires.After(c.lastTick) {
				s.expires = now.Add(min(s.expires.Add(pause).Sub(now), c.sessionTimeout))
			}
		}
	}
	c.lastTick = now

	x := c.begin(image)
	unfenced, reported := false, false
	for b := range image.Brokers() {
		s := c.sessions[b.ID]
		if slices.ContainsFunc(s.failedDirs, b.HasDir) {
			x.failDirs(b.ID, s.failedDirs)
		}
		switch {
		case !b.Fenced && s.dead:
			x.fence(b.ID, "its port refuses connections")
		case !b.Fenced && !s.alive(now):
			x.fence(b.ID, "its session timed out")
		case s.alive(now) && mayUnfence(b, s):
			x.editBroker(b.ID, func(b *metadata.Broker) { b.Fenced = false })
			unfenced = true
		}
		reported, s.newLogEnds = reported || s.newLogEnds, false
	}
	if unfenced || reported {
		x.updateWhere(func(p *metadata.Partition) bool { return p.Leader == metadata.NoLeader }, nil)
	}
	if unfenced {
		x.growInternalTopics()
	}
	if !now.Before(c.rebalanceAt) {
		x.restorePreferredLeaders(now)
	}
	return x.decide()
}
