package replica

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Offline is a replica whose log could not be opened.
type Offline struct {
	ID    protocol.PartitionID
	Dir   protocol.UUID
	Cause error
}

// Offline lists the replicas whose logs could not be opened.
func (s *Set) Offline() (all []Offline) {
	s.applying.Lock()
	defer s.applying.Unlock()
	for p, cause := range s.offline {
		all = append(all, Offline{ID: p.id, Dir: p.dir, Cause: cause})
	}
	return all
}

// Reopen tries again to open an offline replica. If it is damaged, and another replica leads and owes nothing to
// this one, its files are set aside first, and it is copied anew.
func (s *Set) Reopen(id protocol.PartitionID) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	p, image := s.Held(id), s.Image()
	if p == nil || p.log != nil {
		return nil
	}
	topic := image.TopicByID(id.TopicID)
	described := topic.Partition(id.Partition)
	if commitlog.IsDamage(s.offline[p]) {
		if described.Leader == metadata.NoLeader || slices.Contains(described.Claimants(), s.self) {
			return nil
		}
		if err := s.options.Dirs.SetAside(p.dir, id, s.offline[p]); err != nil {
			return err
		}
	}
	s.forget(p)
	s.applyPartition(isr.View{Image: image, Topic: topic, Partition: described}, id.Partition, time.Now())
	s.following.reconcile(image)
	return nil
}
