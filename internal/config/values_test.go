package config

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
)

type texts = map[string]string

func TestTheTableIsConsistent(t *testing.T) {
	rows := len(nodeSettings) + len(networkSettings) + len(logSettings) + len(groupSettings) + len(securitySettings) + len(monitoringSettings) + len(unusedSettings)
	if rows != len(brokerTable.names) || len(topicSettings) != len(topicTable.names) {
		t.Error("a setting has two rows")
	}
	for _, table := range []table{topicTable, brokerTable} {
		for _, s := range table.byName {
			if s.state == 0 || !strings.HasSuffix(s.help, ".") {
				t.Errorf("%s lacks a state or a line of help", s.name)
			}
			if v, err := s.accept(s.def); s.def != null && (err != nil || v.text != s.def) {
				t.Errorf("%s: the default %q reads as %q, %v", s.name, s.def, v.text, err)
			}
			if parent := brokerTable.byName[s.inherits]; s.inherits != "" && (parent == nil || parent.state != s.state || parent.typ != s.typ) {
				t.Errorf("%s does not match %s", s.name, s.inherits)
			}
		}
	}
}

func describe(v *Values, name string) string {
	show := func(text *string) string {
		if text == nil {
			return "null"
		}
		return *text
	}
	for _, e := range v.Entries() {
		if e.Name == name {
			line := fmt.Sprintf("%s/%d", show(e.Value), e.Source)
			for _, s := range e.Synonyms {
				line += fmt.Sprintf(" %s=%s/%d", s.Name, show(s.Value), s.Source)
			}
			return line
		}
	}
	return "absent"
}

// The sources are 1 topic, 2 one broker, 3 all brokers, 4 file, 5 default.
func TestEntriesGiveValueSourceAndSynonyms(t *testing.T) {
	broker := mustLoad(t, "log.retention.hours=100 num.partitions=+03").Resolve(
		texts{"message.max.bytes": "2", "from.a.newer.release": "x"}, texts{"message.max.bytes": "1"})
	topic := broker.Topic(texts{"cleanup.policy": "compact , delete", "min.cleanable.dirty.ratio": "1"})
	for _, c := range []struct {
		values     *Values
		name, want string
	}{
		{broker, "num.partitions", "3/4 num.partitions=3/4 num.partitions=1/5"},
		{broker, "log.roll.ms", "null/5"},
		{broker, "leader.replication.throttled.rate", "absent"},
		{topic, "max.message.bytes", "1/2 message.max.bytes=1/2 message.max.bytes=2/3 message.max.bytes=1048588/5"},
		{topic, "retention.ms", "360000000/4 log.retention.hours=100/4 log.retention.hours=168/5"},
		{topic, "segment.ms", "604800000/5"},
		{topic, "cleanup.policy", "compact,delete/1 cleanup.policy=compact,delete/1 log.cleanup.policy=delete/5"},
		{topic, "min.cleanable.dirty.ratio", "1.0/1 min.cleanable.dirty.ratio=1.0/1 log.cleaner.min.cleanable.ratio=0.5/5"},
		{topic, "deletion.protection", "false/5"},
		{topic.WithDefault("min.insync.replicas", 2), "min.insync.replicas", "2/5 min.insync.replicas=1/5"},
	} {
		if got := describe(c.values, c.name); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestTimesAreReadUnderTheirMainName(t *testing.T) {
	broker := mustLoad(t, "log.roll.hours=2 log.retention.hours=5 log.retention.minutes=-3 log.flush.scheduler.interval.ms=7").Static()
	topic := broker.Topic(nil)
	for _, c := range []struct{ got, want time.Duration }{
		{broker.Duration("log.roll.ms"), 2 * time.Hour},
		{broker.Duration("offsets.retention.minutes"), 7 * 24 * time.Hour},
		{topic.Duration("segment.ms"), 2 * time.Hour},
		{topic.Duration("retention.ms"), -time.Millisecond},
		{topic.Duration("flush.ms"), 7 * time.Millisecond},
		{topic.Duration("max.compaction.lag.ms"), math.MaxInt64},
		{newBrokerValues().Topic(nil).Duration("flush.ms"), 5 * time.Second},
	} {
		if c.got != c.want {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
	if !topic.IsSet("segment.ms") || topic.IsSet("min.insync.replicas") {
		t.Error("IsSet does not follow the broker's settings")
	}
}

func TestValidationGivesKafkasCodes(t *testing.T) {
	for i, c := range []struct {
		err  error
		want error
	}{
		{ValidateTopic(texts{"cleanup.policy": "", "preallocate": " TRUE ", "leader.replication.throttled.replicas": "0:1, 1:2"}), nil},
		{ValidateTopic(texts{"remote.storage.enable": "false"}), nil},
		{ValidateTopic(texts{"remote.storage.enable": "true"}), kerr.InvalidConfig},
		{ValidateTopic(texts{"nope": "1"}), kerr.InvalidConfig},
		{ValidateTopic(texts{"cleanup.policy": "delete,"}), kerr.InvalidConfig},
		{ValidateTopic(texts{"compression.gzip.level": "0"}), kerr.InvalidConfig},
		{ValidateTopic(texts{"min.cleanable.dirty.ratio": "NaN"}), kerr.InvalidConfig},
		{ValidateTopic(texts{"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}), kerr.InvalidConfig},
		{ValidateBroker(ClusterWide, texts{"min.insync.replicas": "2", "log.retention.ms": "-5"}), nil},
		{ValidateBroker(PerBroker, texts{"message.max.bytes": "1"}), nil},
		{ValidateBroker(PerBroker, texts{"min.insync.replicas": "2"}), kerr.InvalidConfig},
		{ValidateBroker(PerBroker, texts{"nope": "2"}), kerr.InvalidConfig},
		{ValidateBroker(PerBroker, texts{"log.retention.hours": "1"}), kerr.InvalidRequest},
		{ValidateBroker(PerBroker, texts{"message.max.bytes": "x"}), kerr.InvalidRequest},
		{ValidateBroker(PerBroker, texts{"listener.name.a.plain.sasl.jaas.config": "x"}), kerr.InvalidRequest},
		{ValidateBroker(PerBroker, texts{"ssl.key.password": "x"}), kerr.InvalidRequest},
		{ValidateBroker(ClusterWide, texts{"listener.name.a.ssl.key.password": "x"}), kerr.InvalidRequest},
		{ValidateBroker(ClusterWide, texts{"cordoned.log.dirs": "a"}), kerr.InvalidRequest},
	} {
		if protocol.Code(c.err) != protocol.Code(c.want) {
			t.Errorf("case %d: got %v, want %v", i, c.err, c.want)
		}
	}
}

func TestAlter(t *testing.T) {
	current := texts{"retention.ms": "1", "leader.replication.throttled.replicas": "0:1,0:2"}
	got, err := AlterTopic(current, []Op{
		{"retention.ms", kmsg.IncrementalAlterConfigOpDelete, nil},
		{"segment.ms", kmsg.IncrementalAlterConfigOpSet, new("2")},
		{"cleanup.policy", kmsg.IncrementalAlterConfigOpAppend, new("compact,delete")},
		{"leader.replication.throttled.replicas", kmsg.IncrementalAlterConfigOpSubtract, new("0:1")},
	})
	want := texts{"segment.ms": "2", "cleanup.policy": "delete,compact", "leader.replication.throttled.replicas": "0:2"}
	if err != nil || !maps.Equal(got, want) || current["retention.ms"] != "1" {
		t.Errorf("got %v, %v, and left %v", got, err, current)
	}
	for _, c := range []struct {
		ops  []Op
		want error
	}{
		{[]Op{{"retention.ms", kmsg.IncrementalAlterConfigOpAppend, new("1")}}, kerr.InvalidConfig},
		{[]Op{{"retention.ms", kmsg.IncrementalAlterConfigOpSet, nil}}, kerr.InvalidRequest},
		{[]Op{{"retention.ms", 7, new("1")}}, kerr.InvalidRequest},
		{[]Op{{"segment.ms", 0, new("1")}, {"segment.ms", 0, new("2")}}, kerr.InvalidRequest},
	} {
		if _, err := AlterTopic(nil, c.ops); protocol.Code(err) != protocol.Code(c.want) {
			t.Errorf("%+v: got %v, want %v", c.ops, err, c.want)
		}
	}
}
