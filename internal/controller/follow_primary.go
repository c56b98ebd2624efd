package controller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// deletedTopicRetention is how long a standby keeps a topic that its primary has deleted.
const deletedTopicRetention = 24 * time.Hour

// Differences returns what a standby must change to match its primary's image, or nil.
func Differences(own, primary *metadata.Image) *Following {
	f := &Following{Index: primary.Index(), Generation: primary.StandbyLink().Pair.Generation}
	for t := range own.Topics() {
		if t.Salvage == nil && primary.TopicByID(t.ID) == nil {
			f.Gone = append(f.Gone, t.ID)
		}
	}
	for source := range primary.Topics() {
		t := own.TopicByID(source.ID)
		if source.Salvage != nil {
			continue
		}
		differs := t == nil || !maps.Equal(standbyConfig(source.Config, t.Config), t.Config) || !sameMirror(t.Mirror, source.Mirror)
		var epochs []int32
		for i, p := range source.Partitions() {
			epochs = append(epochs, p.LeaderEpoch)
			differs = differs || t.Partition(i) == nil || t.Partition(i).LeaderEpoch < p.LeaderEpoch
		}
		if differs {
			f.Topics = append(f.Topics, SourceTopic{Topic: *source, Epochs: epochs})
		}
	}
	have, want := own.Shared(), primary.Shared()
	if len(have) != len(want) || len(metadata.Without(want, have)) > 0 {
		f.Shared = new(append([]metadata.Record{}, want...))
	}
	if f.Gone == nil && f.Topics == nil && f.Shared == nil && f.Generation == own.StandbyLink().Pair.Generation {
		return nil
	}
	return f
}

// followPrimary carries out Differences.
func (x *change) followPrimary(f *Following, now time.Time) (skipped map[string]string, err error) {
	if pair := x.StandbyLink().Pair; !pair.Role.Follows() || f.Index < pair.Followed || f.Generation < pair.Generation {
		return nil, protocol.Errorf(kerr.InvalidUpdateVersion, "The cluster is %s, or has followed a later image of its peer.", pair.Role)
	}
	for _, id := range f.Gone {
		x.salvage(id, now, now.Add(deletedTopicRetention).UnixMilli())
	}
	if f.Shared != nil {
		have := x.Shared()
		for _, r := range metadata.Without(have, *f.Shared) {
			x.emit(r.Undo())
		}
		for _, r := range metadata.Without(*f.Shared, have) {
			x.emit(r)
		}
		if !maps.Equal(x.before.ClusterConfig(), x.ClusterConfig()) {
			x.reviewDefaults()
		}
	}
	skipped = map[string]string{}
	for _, source := range f.Topics {
		if err := x.followTopic(&source.Topic, source.Epochs); err != nil {
			skipped[source.Topic.Name] = err.Error()
		}
	}
	x.editPair(func(p *metadata.Pair) { p.Followed, p.Generation = f.Index, f.Generation })
	return skipped, nil
}

func (x *change) followTopic(source *metadata.Topic, epochs []int32) error {
	t := x.TopicByID(source.ID)
	switch {
	case t == nil:
		t = &metadata.Topic{ID: source.ID, Name: source.Name, Config: standbyConfig(source.Config, nil), WantedFactor: source.WantedFactor, Mirror: source.Mirror}
		return x.addCopy(t, min(max(source.Factor, source.WantedFactor), x.NumBrokers()), epochs)
	case t.Salvage != nil:
		return fmt.Errorf("salvage topic %s has its id: delete that", t.Name)
	}
	if values := standbyConfig(source.Config, t.Config); !maps.Equal(values, t.Config) || !sameMirror(t.Mirror, source.Mirror) {
		x.editTopic(t, func(t *metadata.Topic) { t.Config, t.Mirror = values, source.Mirror })
	}
	return x.matchPartitions(t.ID, epochs)
}

// sameMirror compares two that may be nil.
func sameMirror(a, b *metadata.Mirror) bool {
	a, b = cmp.Or(a, &metadata.Mirror{}), cmp.Or(b, &metadata.Mirror{})
	return a.Link == b.Link && a.SourceID == b.SourceID && slices.Equal(a.Ends, b.Ends)
}
