package replica

import (
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// removeStrays deletes the logs that were deleted, or moved away, while this broker was down.
func (s *Set) removeStrays(image *metadata.Image) {
	// This run's registration has told the controller of the lost replicas, so they may now start again empty.
	s.options.Dirs.ForgetLost()
	type placed struct {
		id  protocol.PartitionID
		dir protocol.UUID
	}
	all, isStored := s.options.Dirs.Stored(), map[placed]bool{}
	for _, stored := range all {
		isStored[placed{stored.ID, stored.DirID}] = true
	}
	for _, stored := range all {
		var dir protocol.UUID
		var isAssigned bool
		if described := image.TopicByID(stored.ID.TopicID); described != nil {
			dir, isAssigned = s.assignedDir(described.Partition(stored.ID.Partition))
			if described.Salvage != nil { // before a new topic claims the name that it had
				s.rename(stored.ID, described.Name)
			}
		}
		switch {
		case isAssigned && dir == stored.DirID:
		case image.Recoveries() > 0 || isAssigned && !isStored[placed{stored.ID, dir}]:
			// Recovered metadata may be older than the log. Either way it could be the only copy of its records.
			s.logger.Warn("keeping a log that the metadata does not place here; a new topic of its name would replace it",
				"partition", stored.Name.String(), "directory", s.options.Dirs.Dir(stored.DirID).Path())
		default:
			s.logRemoval(stored.Name, s.options.Dirs.RemoveFrom(stored.DirID, stored.ID))
		}
	}
}
