package replica

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
)

// brokerSettings holds the broker's settings in the form that the hot path reads. It is immutable.
type brokerSettings struct {
	values *config.Values

	maxLag        time.Duration
	maxFetchBytes int
	sessionSlots  int
	// readsByRack sends a consumer that names its rack to a replica there.
	readsByRack bool

	leaderThrottleBytes, followerThrottleBytes int64
}

func newBrokerSettings(values *config.Values) *brokerSettings {
	return &brokerSettings{
		values:                values,
		maxLag:                values.Duration("replica.lag.time.max.ms"),
		maxFetchBytes:         values.Int("fetch.max.bytes"),
		sessionSlots:          values.Int("max.incremental.fetch.session.cache.slots"),
		readsByRack:           !strings.HasSuffix(values.String("replica.selector.class"), "LeaderSelector"),
		leaderThrottleBytes:   values.Int64("leader.replication.throttled.rate"),
		followerThrottleBytes: values.Int64("follower.replication.throttled.rate"),
	}
}

// topicSettings is the same for a topic.
type topicSettings struct {
	rules  batch.Rules
	log    commitlog.Config
	policy Policy
	// flushMessages is how many unsynced records start a sync. At 1, only synced records count as held.
	flushMessages int64

	leaderThrottled, followerThrottled throttledReplicas
}

func (t *topicSettings) isSynced() bool { return t.flushMessages <= 1 }

var codecsByName = map[string]batch.Codec{
	"uncompressed": batch.None, "gzip": batch.Gzip, "snappy": batch.Snappy, "lz4": batch.LZ4, "zstd": batch.Zstd,
}

func newTopicSettings(broker *brokerSettings, described *metadata.Topic, self int32) *topicSettings {
	values := broker.values.Topic(described.Config)
	codec, recompress := codecsByName[values.String("compression.type")]
	t := &topicSettings{
		rules: batch.Rules{
			MaxBytes:               values.Int("max.message.bytes"),
			MaxExpandedBytes:       broker.values.Int64("max.batch.expanded.bytes"),
			MaxExpandedRecordBytes: values.Int("max.decompressed.message.bytes"),
			LogAppendTime:          values.String("message.timestamp.type") == "LogAppendTime",
			BeforeMaxMs:            values.Int64("message.timestamp.before.max.ms"),
			AfterMaxMs:             values.Int64("message.timestamp.after.max.ms"),
			Recompress:             recompress,
			Codec:                  codec,
			GzipLevel:              values.Int("compression.gzip.level"),
			LZ4Level:               values.Int("compression.lz4.level"),
			ZstdLevel:              values.Int("compression.zstd.level"),
		},
		log: commitlog.Config{
			SegmentBytes:       values.Int64("segment.bytes"),
			SegmentAge:         values.Duration("segment.ms"),
			SegmentJitter:      values.Duration("segment.jitter.ms"),
			IndexIntervalBytes: values.Int("index.interval.bytes"),
			ProducerExpiry:     broker.values.Duration("producer.id.expiration.ms"),
			MaxProducers:       broker.values.Int("max.producer.ids.per.partition"),
			FlushInterval:      max(values.Duration("flush.ms"), time.Millisecond), // to the log, 0 is never
		},
		flushMessages:     values.Int64("flush.messages"),
		leaderThrottled:   parseThrottled(values.List("leader.replication.throttled.replicas"), self),
		followerThrottled: parseThrottled(values.List("follower.replication.throttled.replicas"), self),
	}
	if !broker.values.IsSet("max.batch.expanded.bytes") { // a topic for large records needs no second setting
		t.rules.MaxExpandedBytes = max(t.rules.MaxExpandedBytes, 8*int64(t.rules.MaxBytes))
	}
	if t.policy = newPolicy(values); t.policy.Compacts {
		// The active segment is never cleaned, so it must be closed in time.
		t.rules.RequireKeys, t.log.SegmentAge = true, min(t.log.SegmentAge, t.policy.Compaction.MaxLag)
	}
	return t
}

// throttledReplicas is the set of a topic's partitions that a throttle covers on this broker.
type throttledReplicas map[int32]bool

// everyPartition stands for "*" in a throttledReplicas.
const everyPartition = math.MinInt32

// parseThrottled reads a list of "partition:broker", which was validated when it was set.
func parseThrottled(list []string, self int32) throttledReplicas {
	if len(list) == 0 {
		return nil
	}
	throttled := throttledReplicas{}
	for _, item := range list {
		partition, broker, _ := strings.Cut(item, ":")
		index, err := strconv.ParseInt(partition, 10, 32)
		switch {
		case item == "*":
			throttled[everyPartition] = true
		case err == nil && broker == strconv.Itoa(int(self)):
			throttled[int32(index)] = true
		}
	}
	return throttled
}

func (t throttledReplicas) covers(partition int32) bool { return t[everyPartition] || t[partition] }

// Policy is what a topic's settings say of its old records.
type Policy struct {
	Deletes, Compacts bool
	Retention         commitlog.Retention
	Compaction        commitlog.Compaction
}

// Policy returns the topic's present policy.
func (p *Partition) Policy() *Policy { return &p.topic.settings.Load().policy }

// LogConfig returns the topic's present settings for the log.
func (p *Partition) LogConfig() commitlog.Config { return p.topic.settings.Load().log }

func newPolicy(values *config.Values) Policy {
	policies := values.List("cleanup.policy")
	policy := Policy{
		Deletes: slices.Contains(policies, "delete"), Compacts: slices.Contains(policies, "compact"),
		Retention: commitlog.Retention{Age: values.Duration("retention.ms"), SizeBytes: values.Int64("retention.bytes")},
		Compaction: commitlog.Compaction{
			MinDirtyRatio:   values.Float("min.cleanable.dirty.ratio"),
			MinLag:          values.Duration("min.compaction.lag.ms"),
			MaxLag:          values.Duration("max.compaction.lag.ms"),
			DeleteRetention: values.Duration("delete.retention.ms"),
			MergeSpan:       -1,
		},
	}
	if policy.Deletes && policy.Retention.Age >= 0 {
		policy.Compaction.MergeSpan = policy.Retention.Age / 4
	}
	return policy
}
