package controller

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Placed is a replica in one of its broker's directories.
type Placed struct {
	Replica protocol.PartitionID `cbor:"1,keyasint"`
	Dir     protocol.UUID        `cbor:"2,keyasint"`
}

// Placement is a broker's word on one of its replicas: that it is whole in a directory, or, where that is zero,
// that it cannot be read.
type Placement struct {
	BrokerID    int32  `cbor:"1,keyasint"`
	BrokerEpoch int64  `cbor:"2,keyasint"`
	Placed      Placed `cbor:"3,keyasint"`
	// PartitionEpoch voids a request that arrives late.
	PartitionEpoch int32 `cbor:"4,keyasint"`
}

// Place takes in a Placement.
func (c *Controller) Place(image *metadata.Image, req Placement) (Decision, error) {
	x, id, index, dir := c.begin(image), req.BrokerID, req.Placed.Replica.Partition, req.Placed.Dir
	if err := checkEpoch(image, id, req.BrokerEpoch); err != nil {
		return x.decide(), err
	}
	t := image.TopicByID(req.Placed.Replica.TopicID)
	switch {
	case t == nil || t.Partition(index) == nil || !slices.Contains(t.Partition(index).Replicas, id):
		return x.decide(), kerr.UnknownTopicOrPartition
	case t.Partition(index).PartitionEpoch != req.PartitionEpoch:
		return x.decide(), kerr.InvalidUpdateVersion
	case dir.IsZero():
		x.disown(t, index, id)
	case !image.Broker(id).HasDir(dir):
		return x.decide(), kerr.LogDirNotFound
	default:
		x.update(t, index, func(p *metadata.Partition) { setDir(p, id, dir) })
	}
	return x.decide(), nil
}

// disown ends an unreadable replica's claim to the records, unless it is the only one: then there is no better leader.
func (x *change) disown(t *metadata.Topic, index, id int32) {
	if claimants := t.Partition(index).Claimants(); len(claimants) > 1 && slices.Contains(claimants, id) {
		x.note(slog.LevelWarn, "a broker cannot read its replica", "broker", id, "topic", t.Name, "partition", index)
		x.update(t, index, func(p *metadata.Partition) { forget(p, id) })
	}
}

func setDir(p *metadata.Partition, id int32, dir protocol.UUID) {
	p.Dirs = slices.Clone(p.Dirs)
	p.Dirs[slices.Index(p.Replicas, id)] = dir
}
