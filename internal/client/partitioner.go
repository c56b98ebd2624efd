package client

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
)

// singleRecords is how many records without a key go one to each partition in turn, before runs begin.
const singleRecords = 1024

// spreading puts a key where the Java client does. Records without one go to each partition in turn: at first one
// by one, so that a few lines spread as people expect, and then in runs of runBytes, which batch better.
type spreading struct {
	runBytes   int
	ignoreKeys bool
}

func (s spreading) ForTopic(topic string) kgo.TopicPartitioner {
	return &topicSpread{spreading: s, byKey: kgo.StickyKeyPartitioner(nil).ForTopic(topic), turn: rand.IntN(1 << 20)}
}

type topicSpread struct {
	spreading
	byKey         kgo.TopicPartitioner
	turn, records int
	bytes         int // of the current run
}

func (t *topicSpread) RequiresConsistency(r *kgo.Record) bool { return r.Key != nil && !t.ignoreKeys }

func (t *topicSpread) Partition(r *kgo.Record, partitions int) int {
	if t.RequiresConsistency(r) {
		return t.byKey.Partition(r, partitions)
	}
	if t.records < max(singleRecords, partitions) || t.bytes >= t.runBytes {
		t.turn, t.bytes = t.turn+1, 0
	}
	t.records++
	t.bytes += len(r.Value) + 1
	return t.turn % partitions
}
