package controller

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Registration is a new run of a broker asking to join.
type Registration struct {
	// Broker describes it. The controller sets Epoch, Fenced and ShuttingDown.
	Broker metadata.Broker `cbor:"1,keyasint"`
	// CleanEpoch is the broker epoch in its clean-shutdown marker, or -1.
	CleanEpoch int64 `cbor:"2,keyasint"`
	// Lost lists the replicas that it once wrote and no longer finds.
	Lost []protocol.PartitionID `cbor:"3,keyasint,omitempty"`
	// Found lists those in a directory that did not write them, as when they were moved while it was down.
	Found []Placed `cbor:"4,keyasint,omitempty"`
	// StartedMs is when the run began, by its own clock.
	StartedMs int64 `cbor:"5,keyasint,omitempty"`
}

// Register admits a broker, fenced, and returns its epoch. Asking again in the same run gives the same epoch.
func (c *Controller) Register(image *metadata.Image, r Registration, now time.Time) (Decision, int64, error) {
	x := c.begin(image)
	b, old := r.Broker, image.Broker(r.Broker.ID)
	if err := c.checkRegistration(image, &b, now); err != nil {
		return x.decide(), 0, err
	}
	if old != nil && old.Incarnation == b.Incarnation {
		return x.decide(), old.Epoch, nil
	}
	// A run's request may arrive after it has died, and would make its successor stop. If the clock was set back
	// instead, the session ends, and the broker asks again.
	if s := c.sessions[b.ID]; s != nil && r.StartedMs < s.startedMs && s.alive(now) {
		return x.decide(), 0, protocol.Errorf(kerr.DuplicateBrokerRegistration, "A broker that started later has node.id %d.", b.ID)
	}
	cluster := image.Cluster()
	cluster.LastBrokerEpoch++
	b.Epoch, b.Fenced, b.ShuttingDown = cluster.LastBrokerEpoch, true, false
	x.emit(metadata.Record{Cluster: &cluster})
	x.emit(metadata.Record{Broker: &b})
	c.sessions[b.ID] = &session{epoch: b.Epoch, startedMs: r.StartedMs, heard: now, expires: now.Add(c.sessionTimeout)}

	lost := make(map[protocol.PartitionID]bool, len(r.Lost))
	for _, replica := range r.Lost {
		lost[replica] = true
	}
	found := make(map[protocol.PartitionID]protocol.UUID, len(r.Found))
	for _, placed := range r.Found {
		found[placed.Replica] = placed.Dir
	}
	clean := old != nil && r.CleanEpoch == old.Epoch
	x.updateWhere(heldBy(b.ID), func(t *metadata.Topic, i int32, p *metadata.Partition) {
		id, dir := protocol.PartitionID{TopicID: t.ID, Partition: i}, p.Dir(b.ID)
		isDirGone := !b.HasDir(dir) && !b.FailedDirs
		switch elsewhere := found[id]; {
		case dir.IsZero(): // it has never held the replica
			forget(p, b.ID)
		case b.HasDir(elsewhere) && (isDirGone || lost[id]):
			setDir(p, b.ID, elsewhere)
			distrust(p, b.ID)
		case lost[id]:
			x.lost.add(t, i)
			forget(p, b.ID)
		case isDirGone:
			x.lost.add(t, i)
			forgetUnlessLast(p, b.ID)
		case clean && b.HasDir(dir):
			leaveISR(p, b.ID)
		default:
			distrust(p, b.ID)
		}
	})
	x.reviewMinimums(x.Topics())
	return x.decide(), b.Epoch, nil
}

func (c *Controller) checkRegistration(image *metadata.Image, b *metadata.Broker, now time.Time) error {
	for other := range image.Brokers() {
		if b.Chroot != "" && other.Chroot != "" && b.Chroot != other.Chroot {
			return protocol.Errorf(kerr.InconsistentClusterID, "its zookeeper.connect has the path %s, and that of broker %d had %s. "+
				"An ensemble serves one cluster here, so start another for each path", b.Chroot, other.ID, other.Chroot)
		}
	}
	if link := image.StandbyLink(); link != nil && slices.Contains(link.Pair.PeerBrokers, b.ID) {
		return protocol.Errorf(kerr.InvalidRegistration, "Broker id %d is in use at the other end of standby link %s. Give this broker another.", b.ID, link.Name)
	}
	if b.ID < 0 || b.Incarnation.IsZero() || len(b.Dirs) == 0 || slices.ContainsFunc(b.Dirs, protocol.UUID.IsZero) {
		return protocol.Errorf(kerr.InvalidRegistration, "A broker needs an id, an incarnation and a usable data directory.")
	}
	for _, name := range slices.Sorted(maps.Keys(image.Features())) {
		if level, supported := image.Features()[name], b.Features[name]; !supported.Contains(level) {
			return protocol.Errorf(kerr.UnsupportedVersion, "The cluster runs %s %d, and broker %d supports only %d to %d.",
				name, level, b.ID, supported.Min, supported.Max)
		}
	}
	for other := range image.Brokers() {
		sharesDir := slices.ContainsFunc(b.Dirs, other.HasDir)
		if other.ID != b.ID && sharesDir {
			return protocol.Errorf(kerr.InvalidRegistration, "A data directory of broker %d is a copy of one of broker %d.", b.ID, other.ID)
		}
		// A directory's lock or a port proves that the run before is over. Without either, two processes may
		// have been given one id, and the one that holds the data must not be pushed out.
		if other.ID == b.ID && !sharesDir && !slices.Equal(other.Endpoints, b.Endpoints) &&
			!other.Fenced && c.sessions[b.ID].alive(now) {
			return protocol.Errorf(kerr.DuplicateBrokerRegistration, "Another running broker has node.id %d.", b.ID)
		}
	}
	return nil
}

func (x *change) editBroker(id int32, edit func(*metadata.Broker)) {
	b := *x.Broker(id)
	edit(&b)
	x.emit(metadata.Record{Broker: &b})
}

func (x *change) fence(id int32, reason string) {
	if !x.Broker(id).ShuttingDown {
		x.note(slog.LevelWarn, "fenced a broker", "broker", id, "reason", reason)
	}
	x.editBroker(id, func(b *metadata.Broker) { b.Fenced = true })
	x.evict(id)
}

// evict takes a broker out of every ISR, and so out of every leadership.
func (x *change) evict(id int32) {
	x.updateWhere(func(p *metadata.Partition) bool { return slices.Contains(p.ISR, id) },
		func(_ *metadata.Topic, _ int32, p *metadata.Partition) { leaveISR(p, id) })
}

func (x *change) failDirs(id int32, dirs []protocol.UUID) {
	x.note(slog.LevelWarn, "a broker's data directory has failed", "broker", id, "directories", dirs)
	x.editBroker(id, func(b *metadata.Broker) { b.Dirs, b.FailedDirs = without(b.Dirs, dirs...), true })
	x.updateWhere(func(p *metadata.Partition) bool { return slices.Contains(dirs, p.Dir(id)) },
		func(_ *metadata.Topic, _ int32, p *metadata.Partition) { distrust(p, id) })
}

// HandOver starts a controlled shutdown: the broker gives up what it leads, but stays listed for clients.
func (c *Controller) HandOver(image *metadata.Image, id int32, epoch int64) (Decision, error) {
	x := c.begin(image)
	err := checkEpoch(image, id, epoch)
	if err == nil && !image.Broker(id).ShuttingDown {
		x.editBroker(id, func(b *metadata.Broker) { b.ShuttingDown = true })
		x.evict(id)
	}
	return x.decide(), err
}

// ShutDown ends a controlled shutdown. This run of the broker is never unfenced again.
func (c *Controller) ShutDown(image *metadata.Image, id int32, epoch int64) (Decision, error) {
	x := c.begin(image)
	err := checkEpoch(image, id, epoch)
	if b := image.Broker(id); err == nil && (!b.Fenced || !b.ShuttingDown) {
		x.editBroker(id, func(b *metadata.Broker) { b.ShuttingDown, b.Fenced = true, true })
		x.evict(id)
	}
	return x.decide(), err
}

// UnregisterBroker removes a broker for good. No election waits for its replicas, unless they are the last.
func (c *Controller) UnregisterBroker(image *metadata.Image, req *kmsg.UnregisterBrokerRequest) (Decision, *kmsg.UnregisterBrokerResponse) {
	x, id := c.begin(image), req.BrokerID
	resp := req.ResponseKind().(*kmsg.UnregisterBrokerResponse)
	if image.Broker(id) == nil {
		resp.ErrorCode, resp.ErrorMessage = outcome(protocol.Errorf(kerr.BrokerIDNotRegistered, "Broker %d is not registered.", id))
		return x.decide(), resp
	}
	x.note(slog.LevelInfo, "unregistered a broker", "broker", id)
	x.emit(metadata.Record{RemoveBroker: &id})
	delete(c.sessions, id)
	x.updateWhere(heldBy(id), func(_ *metadata.Topic, _ int32, p *metadata.Partition) { forgetUnlessLast(p, id) })
	x.reviewMinimums(x.Topics())
	return x.decide(), resp
}
