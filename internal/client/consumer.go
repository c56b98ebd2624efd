package client

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const consumerPackage = "org.apache.kafka.clients.consumer."

var deserializers = map[string]bool{serialization + "ByteArrayDeserializer": true, serialization + "StringDeserializer": true}

func readConsumer(r *Reader) []kgo.Opt {
	Class(r, "key.deserializer", deserializers, true)
	Class(r, "value.deserializer", deserializers, true)
	options := []kgo.Opt{
		kgo.FetchMinBytes(r.Int("fetch.min.bytes", 1)),
		kgo.FetchMaxBytes(min(r.Int("fetch.max.bytes", 50<<20), 1<<29)),
		kgo.FetchMaxPartitionBytes(r.Int("max.partition.fetch.bytes", 1<<20)),
		kgo.FetchMaxWait(max(r.Millis("fetch.max.wait.ms", 500*time.Millisecond), 10*time.Millisecond)),
		kgo.Rack(r.String("client.rack", "")),
		kgo.ConsumeResetOffset(readReset(r)),
	}
	if r.Choice("isolation.level", "read_uncommitted", "read_committed") == "read_committed" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if !r.Bool("check.crcs", true) {
		options = append(options, kgo.DisableFetchCRCValidation())
	}
	if r.Bool("allow.auto.create.topics", false) {
		options = append(options, kgo.AllowAutoTopicCreation())
	}
	r.Bool("exclude.internal.topics", true) // whoever subscribes by pattern applies it
	if group := r.String("group.id", ""); group != "" {
		options = append(options, readGroup(r, group)...)
	}
	return options
}

func readReset(r *Reader) kgo.Offset {
	const key = "auto.offset.reset"
	if text, ok := strings.CutPrefix(r.String(key, ""), "by_duration:"); ok {
		back, err := ParseDuration(text)
		if err != nil {
			r.Failf(key, "%v", err)
		}
		return kgo.NewOffset().AfterMilli(time.Now().Add(-back).UnixMilli())
	}
	switch r.Choice(key, "latest", "earliest", "none") {
	case "earliest":
		return kgo.NewOffset().AtStart()
	case "none":
		return kgo.NewOffset().AtCommitted()
	}
	return kgo.NewOffset().AtEnd()
}

// readGroup commits only what the caller has marked as done.
func readGroup(r *Reader, group string) []kgo.Opt {
	options := []kgo.Opt{
		kgo.ConsumerGroup(group),
		kgo.SessionTimeout(r.Millis("session.timeout.ms", 45*time.Second)),
		kgo.HeartbeatInterval(r.Millis("heartbeat.interval.ms", 3*time.Second)),
		kgo.RebalanceTimeout(r.Millis("max.poll.interval.ms", 5*time.Minute)),
	}
	if id := r.String("group.instance.id", ""); id != "" {
		options = append(options, kgo.InstanceID(id))
	}
	if interval := r.Millis("auto.commit.interval.ms", 5*time.Second); r.Bool("enable.auto.commit", true) {
		options = append(options, kgo.AutoCommitMarks(), kgo.AutoCommitInterval(max(interval, 100*time.Millisecond)))
	} else {
		options = append(options, kgo.DisableAutoCommit())
	}
	return append(options, readAssignors(r)...)
}

func readAssignors(r *Reader) []kgo.Opt {
	const key = "partition.assignment.strategy"
	names, remote := r.List(key), r.Choice("group.remote.assignor", "uniform", "range")
	if r.Choice("group.protocol", "classic", "consumer") == "consumer" {
		if len(names) > 0 {
			r.Failf(key, "does not go with group.protocol=consumer; set group.remote.assignor")
		}
		balancer := map[string]kgo.GroupBalancer{"uniform": kgo.StickyBalancer(), "range": kgo.RangeBalancer()}[remote]
		return []kgo.Opt{kgo.ServerSideBalancer(), kgo.Balancers(balancer)}
	}
	if r.Has("group.remote.assignor") {
		r.Failf("group.remote.assignor", "needs group.protocol=consumer")
	}
	if len(names) == 0 {
		names = []string{consumerPackage + "RangeAssignor", consumerPackage + "CooperativeStickyAssignor"}
	}
	var balancers []kgo.GroupBalancer
	for _, name := range names {
		balancers = append(balancers, class(r, key, name, map[string]kgo.GroupBalancer{
			consumerPackage + "RangeAssignor":             kgo.RangeBalancer(),
			consumerPackage + "RoundRobinAssignor":        kgo.RoundRobinBalancer(),
			consumerPackage + "StickyAssignor":            kgo.StickyBalancer(),
			consumerPackage + "CooperativeStickyAssignor": kgo.CooperativeStickyBalancer(),
		}))
	}
	return []kgo.Opt{kgo.Balancers(balancers...)}
}
