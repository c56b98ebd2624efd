package metadata

import (
	"maps"
	"reflect"
	"slices"
)

// Delta is what differs between two images.
type Delta struct {
	Before, After *Image
	// Topics lists deletions first and then renamings, so that a name is free before a new topic takes it.
	Topics []TopicChange
	// BrokersChanged says that a registration differs, and ConfigChanged that a dynamic broker setting does.
	BrokersChanged, ConfigChanged bool
}

// TopicChange is one topic that was created, changed or deleted.
type TopicChange struct {
	Before, After *Topic  // nil where the topic is absent
	Partitions    []int32 // new or changed, ascending
	ConfigChanged bool    // of anything but the partitions; also set for a new topic
}

// IsRenaming reports whether the topic has another name than it had.
func (c TopicChange) IsRenaming() bool {
	return c.Before != nil && c.After != nil && c.Before.Name != c.After.Name
}

// Diff compares two images. Where one was made from the other, it costs about what changed.
func Diff(before, after *Image) *Delta {
	delta := &Delta{
		Before: before, After: after,
		BrokersChanged: !slices.EqualFunc(before.brokers, after.brokers, func(a, b *Broker) bool {
			return a == b || reflect.DeepEqual(a, b)
		}),
		ConfigChanged: !maps.EqualFunc(before.configs, after.configs, maps.Equal),
	}
	var renamings, changes []TopicChange
	for slot := range before.topics.differences(&after.topics) {
		// After a snapshot a topic may sit in another slot, so its other self is found by id.
		if t := before.topics.get(slot); t != nil && after.TopicByID(t.ID) == nil {
			delta.Topics = append(delta.Topics, TopicChange{Before: t})
		}
		if t := after.topics.get(slot); t != nil {
			if change := diffTopic(before.TopicByID(t.ID), t); change.IsRenaming() {
				renamings = append(renamings, change)
			} else if change.ConfigChanged || len(change.Partitions) > 0 {
				changes = append(changes, change)
			}
		}
	}
	delta.Topics = slices.Concat(delta.Topics, renamings, changes)
	return delta
}

func diffTopic(before, after *Topic) TopicChange {
	change := TopicChange{Before: before, After: after}
	if before == nil {
		before, change.ConfigChanged = &Topic{}, true
	} else {
		change.ConfigChanged = !maps.Equal(before.Config, after.Config) || before.Factor != after.Factor ||
			!slices.Equal(before.Forks, after.Forks) || !slices.Equal(before.Unamended, after.Unamended) ||
			!reflect.DeepEqual(before.Mirror, after.Mirror) || !reflect.DeepEqual(before.Salvage, after.Salvage)
	}
	for i := range before.partitions.differences(&after.partitions) {
		old, p := before.partitions.get(i), after.partitions.get(i)
		if p != nil && (old == nil || !old.Equal(p)) {
			change.Partitions = append(change.Partitions, int32(i))
		}
	}
	return change
}
