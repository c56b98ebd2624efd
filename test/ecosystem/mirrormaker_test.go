package ecosystem

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

const mirroredPartitions = 2

// One MirrorMaker 2 mirrors a topic of Klamm's to Kafka, and one of Kafka's to Klamm.
func TestMirrorMaker2(t *testing.T) {
	klamm := startKlamm(t)
	kafka := startCluster(t, harness.Kafka(harness.QuickStart), rig.Combined(1, harness.LoneBroker()))
	flows := []*flow{
		{from: klamm, to: kafka, name: "klamm->kafka", copy: "klamm.events"},
		{from: kafka, to: klamm, name: "kafka->klamm", copy: "kafka.events"},
	}
	properties := map[string]string{
		"clusters": "klamm,kafka", "klamm.bootstrap.servers": klamm.bootstrap(), "kafka.bootstrap.servers": kafka.bootstrap(),
		"topics": "events", "groups": "readers", "sync.group.offsets.enabled": "true",
		"offset.lag.max": "0", // offsets are translated exactly
		// Each cluster takes its default replication factor.
		"replication.factor": "-1", "checkpoints.topic.replication.factor": "-1", "heartbeats.topic.replication.factor": "-1",
		"offset-syncs.topic.replication.factor": "-1", "config.storage.replication.factor": "-1",
		"offset.storage.replication.factor": "-1", "status.storage.replication.factor": "-1",
		"offset.storage.partitions": "1", "status.storage.partitions": "1", "offset.flush.interval.ms": "1000",
		"sync.topic.configs.interval.seconds": "1", "emit.checkpoints.interval.seconds": "1", "sync.group.offsets.interval.seconds": "1",
		"refresh.topics.interval.seconds": "2", "refresh.groups.interval.seconds": "2",
	}
	for _, f := range flows {
		properties[f.name+".enabled"] = "true"
		f.create()
	}
	startJVM(t, harness.Kafka41, "org.apache.kafka.connect.mirror.MirrorMaker", properties)

	for _, f := range flows {
		f.awaitMirrored("86400000")
	}
	// What changes at the source follows.
	for _, f := range flows {
		f.write(100)
		f.commitEnd()
		altered, err := f.from.admin().AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("172800000")}}, "events")
		must(t, err)
		must(t, altered[0].Err)
	}
	for _, f := range flows {
		f.awaitMirrored("172800000")
	}
}

// deletedRecords are gone from each source partition before it is mirrored, so that the copy's offsets differ.
const deletedRecords = 30

// flow is one direction of mirroring, for the topic events and the group readers.
type flow struct {
	from, to   cluster
	name, copy string
	end        int64 // of each partition at the source
}

func (f *flow) create() {
	t, admin := f.from.t, f.from.admin()
	_, err := admin.CreateTopic(t.Context(), mirroredPartitions, -1, map[string]*string{"retention.ms": new("86400000")}, "events")
	must(t, err)
	f.write(200)
	deleted, err := admin.DeleteRecords(t.Context(), everyPartition(deletedRecords))
	must(t, err)
	must(t, deleted.Error())
	f.commitEnd()
}

func everyPartition(offset int64) (offsets kadm.Offsets) {
	for p := range int32(mirroredPartitions) {
		offsets.AddOffset("events", p, offset, -1)
	}
	return offsets
}

// write adds records to each partition.
func (f *flow) write(count int64) {
	t := f.from.t
	var records []*kgo.Record
	for range count {
		for p := range int32(mirroredPartitions) {
			records = append(records, &kgo.Record{
				Topic: "events", Partition: p, Timestamp: time.Now().Add(-time.Duration(f.end) * time.Second),
				Key: fmt.Append(nil, "key-", f.end), Value: fmt.Append(nil, f.name, f.end),
				Headers: []kgo.RecordHeader{{Key: "partition", Value: fmt.Append(nil, p)}},
			})
		}
		f.end++
	}
	producer := rig.NewClient(t, f.from.Addrs(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))
	must(t, producer.ProduceSync(rig.Context(t), records...).FirstErr())
}

func (f *flow) commitEnd() {
	t, admin := f.from.t, f.from.admin()
	await(t, f.name+": the group's commit", func() error { return admin.CommitAllOffsets(t.Context(), "readers", everyPartition(f.end)) })
}

func (f *flow) awaitMirrored(retentionMs string) {
	t, admin := f.to.t, f.to.admin()
	t.Helper()
	count := f.end - deletedRecords
	await(t, f.name+": the group's offsets", func() error {
		offsets, err := admin.FetchOffsets(t.Context(), "readers")
		for p := range int32(mirroredPartitions) {
			if got, _ := offsets.Lookup(f.copy, p); got.At != count {
				return errors.Join(fmt.Errorf("partition %d is at %d, want %d", p, got.At, count), err)
			}
		}
		return nil
	})

	ends, err := admin.ListEndOffsets(t.Context(), f.copy)
	must(t, err)
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset != count {
			t.Errorf("%s: partition %d ends at %d, want %d", f.name, end.Partition, end.Offset, count)
		}
	})
	total := int(count) * mirroredPartitions
	originals, copies := f.from.read("events", total), f.to.read(f.copy, total)
	for p := range int32(mirroredPartitions) {
		expectSame(t, f.name, copies[p], originals[p])
	}

	// A default of the source must not become a setting of the copy.
	want := map[string]string{"retention.ms": retentionMs}
	await(t, f.name+": the topic's settings", func() error {
		got, err := overridesOf(t.Context(), admin, f.copy)
		if err == nil && !maps.Equal(got, want) {
			return fmt.Errorf("they are %v, want %v", got, want)
		}
		return err
	})
}

// read describes the first records of a topic, by partition, in all that a mirror must keep.
func (c cluster) read(topic string, count int) map[int32][]string {
	c.t.Helper()
	client, ctx := rig.NewClient(c.t, c.Addrs(), kgo.ConsumeTopics(topic)), rig.Context(c.t)
	defer client.Close()
	records := map[int32][]string{}
	for count > 0 {
		fetches := client.PollRecords(ctx, count)
		must(c.t, fetches.Err())
		for _, r := range fetches.Records() {
			records[r.Partition] = append(records[r.Partition], fmt.Sprintf("%s %s %s %d", r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli()))
			count--
		}
	}
	return records
}
