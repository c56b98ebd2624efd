package replica

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// topic is what the replicas of one topic share.
type topic struct {
	settings   atomic.Pointer[topicSettings]
	traffic    *Traffic
	partitions map[int32]*Partition // touched only by Apply
}

// Apply brings the replicas in line with a change of the metadata. Calls come in order, from one goroutine.
func (s *Set) Apply(delta *metadata.Delta) {
	s.applying.Lock()
	defer s.applying.Unlock()
	image, now := delta.After, time.Now()
	if delta.ConfigChanged {
		settings := newBrokerSettings(s.options.Node.Resolve(image.ClusterConfig(), image.BrokerConfig(s.self)))
		s.settings.Store(settings)
		s.leaderThrottle.SetRate(float64(settings.leaderThrottleBytes), time.Second, now)
		s.followerThrottle.SetRate(float64(settings.followerThrottleBytes), time.Second, now)
	}
	if delta.Before.Broker(s.self) == nil {
		s.removeStrays(image)
	}
	for _, change := range delta.Topics {
		s.applyTopic(image, change, now)
	}
	if delta.ConfigChanged || delta.BrokersChanged || delta.Before.Role() != image.Role() {
		// These can change what any partition needs to commit, who may join its ISR, and who may use it.
		for id, t := range s.topics {
			described := image.TopicByID(id)
			if delta.ConfigChanged {
				s.configure(t, described)
			}
			s.refresh(image, t, described, now)
		}
	}
	s.following.reconcile(image)
	s.image.Store(image)
}

func (s *Set) applyTopic(image *metadata.Image, change metadata.TopicChange, now time.Time) {
	if change.After == nil {
		if t := s.topics[change.Before.ID]; t != nil {
			for _, p := range t.partitions {
				s.remove(p)
			}
		}
		return
	}
	if t := s.topics[change.After.ID]; t != nil && change.IsRenaming() {
		for _, p := range t.partitions {
			s.forget(p)
			s.rename(p.id, change.After.Name)
		}
		change.Partitions = nil
		for index := range change.After.Partitions() {
			change.Partitions = append(change.Partitions, index)
		}
	}
	if t := s.topics[change.After.ID]; t != nil && change.ConfigChanged {
		s.configure(t, change.After)
		defer s.refresh(image, t, change.After, now)
	}
	for _, index := range change.Partitions {
		view := isr.View{Image: image, Topic: change.After, Partition: change.After.Partition(index)}
		s.applyPartition(view, index, now)
	}
}

func (s *Set) configure(t *topic, described *metadata.Topic) {
	settings := newTopicSettings(s.settings.Load(), described, s.self)
	t.settings.Store(settings)
	for _, p := range t.partitions {
		if p.log != nil {
			p.log.SetConfig(settings.log)
		}
	}
}

func (s *Set) refresh(image *metadata.Image, t *topic, described *metadata.Topic, now time.Time) {
	for index := range t.partitions {
		s.applyPartition(isr.View{Image: image, Topic: described, Partition: described.Partition(index)}, index, now)
	}
}

func (s *Set) applyPartition(view isr.View, index int32, now time.Time) {
	id := protocol.PartitionID{TopicID: view.Topic.ID, Partition: index}
	dir, isAssigned := s.assignedDir(view.Partition)
	p := s.Held(id)
	switch {
	case !isAssigned:
		if p != nil {
			s.remove(p)
		}
		return
	case p != nil && p.dir != dir: // it has been copied there, or is to start anew
		p = s.relocate(p, view.Topic, dir)
	case p == nil:
		p = s.open(view.Topic, id, dir)
	}
	if p.log != nil && s.isLeftOver(p, view.Partition) {
		s.remove(p)
		p = s.open(view.Topic, id, dir)
		p.isBeingAdded = true
	}
	if p.log == nil {
		return
	}
	access, leader, epoch := view.Image.Access(view.Topic, p.id.Partition), view.Partition.Leader, view.Partition.LeaderEpoch
	switch changed := p.assume(view, access, now); {
	case !changed:
	case leader == s.self:
		s.following.stop(p)
	default:
		s.following.start(p, leader, epoch)
	}
	switch {
	case !protocol.IsInternalTopic(p.name.Topic):
	case leader == s.self && access.Writes:
		s.options.OnLead(p, epoch)
	default:
		s.options.OnResign(p)
	}
}

// isLeftOver reports whether a replica that is being added has a compacted log from before. While it was not
// assigned no tombstone waited for it, so it may hold keys that the others have deleted without a trace.
func (s *Set) isLeftOver(p *Partition, described *metadata.Partition) bool {
	if described.Leader == metadata.NoLeader {
		return false // its records may be the last
	}
	wasBeingAdded := p.isBeingAdded
	p.isBeingAdded = slices.Contains(described.Adding, s.self)
	return p.isBeingAdded && !wasBeingAdded && !slices.Contains(described.Claimants(), s.self) &&
		p.Policy().Compacts && p.log.SizeBytes() > 0
}

// relocate opens a replica in another directory, and deletes it from the old one only if that succeeds.
func (s *Set) relocate(old *Partition, described *metadata.Topic, dir protocol.UUID) *Partition {
	s.retire(old)
	p := s.open(described, old.id, dir)
	switch p.isBeingAdded = old.isBeingAdded; {
	case old.log == nil:
	case p.log == nil:
		_ = old.log.Close() // a failure takes its directory offline
		return p
	case p.log.EndOffset() == old.log.EndOffset() && p.log.LastEpoch() == old.log.LastEpoch():
		p.log.SetHighWatermark(old.log.HighWatermark()) // it may have risen since the copy was finished
	}
	s.logRemoval(old.name, s.options.Dirs.RemoveFrom(old.dir, old.id))
	return p
}

// assignedDir returns the directory that holds this broker's replica, if it has one.
func (s *Set) assignedDir(p *metadata.Partition) (protocol.UUID, bool) {
	if p != nil {
		if i := slices.Index(p.Replicas, s.self); i >= 0 {
			return p.Dirs[i], true
		}
	}
	return protocol.UUID{}, false
}

func (s *Set) open(described *metadata.Topic, id protocol.PartitionID, dir protocol.UUID) *Partition {
	t := s.topics[id.TopicID]
	if t == nil {
		t = &topic{traffic: s.traffics.add(described.Name), partitions: map[int32]*Partition{}}
		s.configure(t, described)
		s.topics[id.TopicID] = t
	}
	name := protocol.TopicPartition{Topic: described.Name, Partition: id.Partition}
	p := &Partition{set: s, topic: t, id: id, name: name, dir: dir, leaderEpoch: -1, source: metadata.NoLeader}
	if log, err := s.options.Dirs.OpenLog(dir, id, name, t.settings.Load().log); err != nil {
		s.logger.Error("a replica is offline", "partition", name.String(), "error", err)
		s.offline[p] = err
	} else {
		p.log = log
	}
	t.partitions[id.Partition] = p
	s.partitions.Store(id, p)
	return p
}

func (s *Set) remove(p *Partition) {
	s.forget(p)
	s.logRemoval(p.name, s.options.Dirs.Remove(p.id))
}

func (s *Set) forget(p *Partition) {
	s.partitions.Delete(p.id)
	s.retire(p)
}

// retire ends a replica, which requests may find until another takes its place.
func (s *Set) retire(p *Partition) {
	delete(s.offline, p)
	if delete(p.topic.partitions, p.id.Partition); len(p.topic.partitions) == 0 {
		delete(s.topics, p.id.TopicID)
		p.topic.traffic.isOver.Store(true)
	}
	s.following.stop(p)
	p.stop()
	if protocol.IsInternalTopic(p.name.Topic) {
		s.options.OnResign(p)
	}
}

func (s *Set) rename(id protocol.PartitionID, topic string) {
	name := protocol.TopicPartition{Topic: topic, Partition: id.Partition}
	if err := s.options.Dirs.Rename(id, name); err != nil {
		s.logger.Error("cannot rename a replica", "partition", name.String(), "error", err)
	}
}

func (s *Set) logRemoval(name protocol.TopicPartition, err error) {
	if err != nil {
		s.logger.Error("cannot delete a replica", "partition", name.String(), "error", err)
	}
}
