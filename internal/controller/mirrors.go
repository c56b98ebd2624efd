package controller

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// Following is what differs between a link's source and its copy.
type Following struct {
	Topics []SourceTopic `cbor:"1,keyasint,omitempty"`
	// Shared, unless nil, is a primary's Image.Shared, or all the ACLs and quotas that a topic link is to copy.
	Shared *[]metadata.Record `cbor:"2,keyasint"`

	// These come from the image of a primary.
	Gone       []protocol.UUID `cbor:"3,keyasint,omitempty"`
	Index      uint64          `cbor:"4,keyasint,omitempty"`
	Generation int64           `cbor:"5,keyasint,omitempty"`
}

// SourceTopic is a topic of a link's source.
type SourceTopic struct {
	// Topic has the source's id and name.
	Topic  metadata.Topic  `cbor:"1,keyasint"`
	Origin metadata.Origin `cbor:"2,keyasint"`
	// Epochs holds each partition's leader epoch.
	Epochs []int32 `cbor:"3,keyasint"`
}

// EpochRaise is the least leader epoch that a partition may have.
type EpochRaise struct {
	Replica protocol.PartitionID `cbor:"1,keyasint"`
	Epoch   int32                `cbor:"2,keyasint"`
}

// TopicForks says where the copies of a topic's partitions end.
type TopicForks struct {
	TopicID protocol.UUID   `cbor:"1,keyasint"`
	Forks   []metadata.Fork `cbor:"2,keyasint"`
}

// replicaSettings concern one cluster's brokers. No link copies the first two, and a topic link none.
var replicaSettings = []string{
	"leader.replication.throttled.replicas", "follower.replication.throttled.replicas",
	"min.insync.replicas", "min.insync.racks", "unclean.leader.election.enable", "deletion.protection",
}

// MirrorConfig returns the settings of a topic link's mirror, given its source's and its present ones.
func MirrorConfig(source, own map[string]string) map[string]string {
	return mergeConfig(source, own, replicaSettings)
}

// standbyConfig is MirrorConfig for a standby's topic.
func standbyConfig(source, own map[string]string) map[string]string {
	return mergeConfig(source, own, replicaSettings[:2])
}

func mergeConfig(source, own map[string]string, ownNames []string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, source)
	for _, name := range ownNames {
		if value, ok := own[name]; ok {
			merged[name] = value
		} else {
			delete(merged, name)
		}
	}
	return merged
}

func errMirror(t *metadata.Topic, consequence string) error {
	return protocol.Errorf(kerr.PolicyViolation, "Topic '%s' is a mirror of link '%s'. %s.", t.Name, t.Mirror.Link, consequence)
}

// Origins returns the name of a topic here for each origin.
func Origins(image *metadata.Image) map[metadata.Origin]string {
	origins := make(map[metadata.Origin]string, image.NumTopics())
	for t := range image.Topics() {
		origins[image.Origin(t)] = t.Name
	}
	return origins
}

// IsLoop reports whether copying a topic would bring records back to where they were written, or here a second time
// by way of another cluster. Names play no part, so no choice of prefixes makes topics breed.
func IsLoop(image *metadata.Image, origins map[metadata.Origin]string, source *SourceTopic) bool {
	isSecondHand := source.Origin.Topic != source.Topic.ID
	return source.Origin.Cluster == image.PublicClusterID() || isSecondHand && origins[source.Origin] != ""
}

// followSource makes and updates the mirrors of a topic link.
func (x *change) followSource(link *metadata.Link, f *Following) (skipped map[string]string) {
	skipped, origins := map[string]string{}, Origins(x.Image)
	for _, source := range f.Topics {
		name := link.Prefix + source.Topic.Name
		err := config.ValidateTopic(source.Topic.Config)
		switch t := x.Topic(name); {
		case err != nil || len(source.Epochs) == 0:
		case t == nil && IsLoop(x.Image, origins, &source):
		case t == nil:
			mirror := &metadata.Mirror{Link: link.Name, SourceName: source.Topic.Name, SourceID: source.Topic.ID, Origin: source.Origin}
			err = x.addCopy(&metadata.Topic{Name: name, Config: MirrorConfig(source.Topic.Config, nil), Mirror: mirror}, -1, source.Epochs)
			origins[source.Origin] = name
		case t.Mirror == nil || t.Mirror.Link != link.Name:
			err = fmt.Errorf("topic %s exists here, and is not this link's", name)
		case t.Mirror.IsFollowing() && t.Mirror.SourceID == source.Topic.ID:
			if values := MirrorConfig(source.Topic.Config, t.Config); !maps.Equal(values, t.Config) {
				x.editTopic(t, func(t *metadata.Topic) { t.Config = values })
			}
			err = x.matchPartitions(t.ID, source.Epochs)
		}
		if err != nil {
			skipped[source.Topic.Name] = err.Error()
		}
	}
	if f.Shared != nil && link.CopiesAccess {
		x.copyAccess(*link, *f.Shared)
	}
	return skipped
}

// copyAccess adds the wanted ACLs and quotas, and removes those that the link has added and that are wanted no more.
// What the cluster had by itself stays.
func (x *change) copyAccess(link metadata.Link, wanted []metadata.Record) {
	dropped := metadata.Without(link.Copied, wanted)
	for _, r := range dropped {
		x.emit(r.Undo())
	}
	added := metadata.Without(wanted, x.Shared())
	for _, r := range added {
		x.emit(r)
	}
	if len(added)+len(dropped) > 0 {
		link.Copied = append(metadata.Without(link.Copied, slices.Concat(dropped, added)), added...)
		x.emit(metadata.Record{Link: &link})
	}
}

// addCopy creates a topic that is to hold the batches of partitions with these leader epochs. A factor of -1 is the
// default.
func (x *change) addCopy(t *metadata.Topic, factor int, epochs []int32) error {
	if err := x.checkNewName(t.Name); err != nil {
		return err
	}
	if len(x.records)+len(epochs) > 2*MaxNewPartitions {
		return errTooManyPartitions // the next round takes it
	}
	if factor == -1 {
		factor = defaultFactorOf(x.Image, x.settings())
	}
	assignments, err := x.newPlacer(nil).placeAll(int32(len(epochs)), factor)
	if err != nil {
		return err
	}
	return x.matchPartitions(x.addTopic(t, assignments).ID, epochs)
}

// matchPartitions gives a copy the partitions of its source, and leader epochs no lower than theirs: a client
// ignores metadata with an epoch below that of a record that it has read.
func (x *change) matchPartitions(id protocol.UUID, epochs []int32) error {
	t := x.TopicByID(id)
	if missing := int32(len(epochs)) - t.NumPartitions(); missing > 0 {
		assignments, err := x.newPlacer(t).placeAll(missing, min(t.Factor, x.NumBrokers()))
		if err != nil {
			return err
		}
		x.addPartitions(id, assignments)
	}
	for i, epoch := range epochs {
		x.raiseEpoch(x.TopicByID(id), int32(i), epoch)
	}
	return nil
}

func (x *change) raiseEpochs(raises []EpochRaise) {
	for _, raise := range raises {
		if t := x.TopicByID(raise.Replica.TopicID); t != nil && t.Partition(raise.Replica.Partition) != nil {
			x.raiseEpoch(t, raise.Replica.Partition, raise.Epoch)
		}
	}
}

// raiseEpoch keeps the leader.
func (x *change) raiseEpoch(t *metadata.Topic, index, epoch int32) {
	if t.Partition(index).LeaderEpoch < epoch {
		x.update(t, index, func(p *metadata.Partition) { p.LeaderEpoch = epoch })
	}
}

// jumpEpochs puts a topic that starts to take writes clear of the epochs that its source may go on counting. It takes
// one jump more than the source may have made unheard.
func (x *change) jumpEpochs(t *metadata.Topic, jumps int) {
	for i, p := range t.Partitions() {
		epoch := p.LeaderEpoch
		for range jumps {
			epoch = JumpEpoch(epoch)
		}
		x.raiseEpoch(t, i, epoch)
	}
}

// promoteMirrors only corrects the ends of those that are promoted already.
func (x *change) promoteMirrors(link *metadata.Link, topics []TopicForks) {
	for _, promoted := range topics {
		t := x.TopicByID(promoted.TopicID)
		if t == nil || t.Mirror == nil || t.Mirror.Link != link.Name {
			continue
		}
		mirror, wasFollowing := *t.Mirror, t.Mirror.IsFollowing()
		mirror.Ends = forksOf(t, promoted.Forks)
		x.editTopic(t, func(t *metadata.Topic) { t.Mirror = &mirror })
		if wasFollowing {
			x.jumpEpochs(x.TopicByID(t.ID), 1)
			x.note(slog.LevelInfo, "promoted a mirror", "link", link.Name, "topic", t.Name)
		}
	}
}

// forksOf returns a fork for each partition, of which some may be newer than the list.
func forksOf(t *metadata.Topic, known []metadata.Fork) []metadata.Fork {
	forks := slices.Repeat([]metadata.Fork{metadata.UnknownFork}, int(t.NumPartitions()))
	copy(forks, known)
	return forks
}
