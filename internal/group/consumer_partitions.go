package group

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
)

// TopicPartitions is some partitions of one topic. The coordinator gives the name only in a description.
type TopicPartitions struct {
	ID      protocol.UUID
	Name    string
	Indexes []int32
}

// partition goes by its topic's id, so a topic that is made again has other partitions.
type partition struct {
	topicID protocol.UUID
	index   int32
}

func (p partition) compare(other partition) int {
	return cmp.Or(bytes.Compare(p.topicID[:], other.topicID[:]), cmp.Compare(p.index, other.index))
}

// partitions is a set: sorted, and never changed once made.
type partitions []partition

func newPartitions(all []partition) partitions {
	slices.SortFunc(all, partition.compare)
	return slices.Compact(all)
}

func flatten(topics []TopicPartitions) partitions {
	var all []partition
	for _, t := range topics {
		for _, index := range t.Indexes {
			all = append(all, partition{t.ID, index})
		}
	}
	return newPartitions(all)
}

func (ps partitions) has(p partition) bool {
	_, found := slices.BinarySearchFunc(ps, p, partition.compare)
	return found
}

// split returns those that pass a test, and the rest.
func (ps partitions) split(passes func(partition) bool) (passed, rest partitions) {
	for _, p := range ps {
		if passes(p) {
			passed = append(passed, p)
		} else {
			rest = append(rest, p)
		}
	}
	return passed, rest
}

// byTopic yields the partitions of each topic.
func (ps partitions) byTopic() iter.Seq[partitions] {
	return func(yield func(partitions) bool) {
		for start, end := 0, 0; start < len(ps); start = end {
			for end < len(ps) && ps[end].topicID == ps[start].topicID {
				end++
			}
			if !yield(ps[start:end]) {
				return
			}
		}
	}
}

// topics never returns nil.
func (ps partitions) topics() []TopicPartitions {
	topics := []TopicPartitions{}
	for run := range ps.byTopic() {
		indexes := make([]int32, len(run))
		for i, p := range run {
			indexes[i] = p.index
		}
		topics = append(topics, TopicPartitions{ID: run[0].topicID, Indexes: indexes})
	}
	return topics
}

// named is topics with their names, less those that have been deleted.
func (ps partitions) named(cluster Cluster) (named []TopicPartitions) {
	for _, t := range ps.topics() {
		if topic, ok := cluster.TopicByID(t.ID); ok {
			t.Name = topic.Name
			named = append(named, t)
		}
	}
	return named
}
