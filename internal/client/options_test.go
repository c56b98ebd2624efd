package client

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func translatePairs(role Role, pairs ...string) (*settings, error) {
	properties, err := Read("", "--p", append(pairs, "bootstrap.servers=127.0.0.1:1"))
	if err != nil {
		return nil, err
	}
	return translate(role, properties, func(string) {})
}

func TestPropertiesBecomeOptions(t *testing.T) {
	for _, c := range []struct {
		role   Role
		pairs  string
		option any
		want   any
	}{
		{Producer, "acks=0 acks=1", kgo.RequiredAcks, kgo.LeaderAck()},
		{Producer, "acks=1", kgo.DisableIdempotentWrite, true},
		{Producer, "linger.ms=20", kgo.ProducerLinger, "20ms"},
		{Producer, "compression.type=zstd compression.zstd.level=3", kgo.ProducerBatchCompression, []kgo.CompressionCodec{kgo.ZstdCompression().WithLevel(2)}},
		{Producer, "compression.type=lz4 compression.lz4.level=9", kgo.DisableIdempotentWrite, false},
		{Consumer, "group.id=g session.timeout.ms=7000", kgo.SessionTimeout, "7s"},
		{Consumer, "group.id=g enable.auto.commit=FALSE", kgo.DisableAutoCommit, true},
		{Consumer, "client.id=a=b", kgo.ClientID, "a=b"},
	} {
		s, err := translatePairs(c.role, strings.Fields(c.pairs)...)
		if err != nil {
			t.Fatal(err)
		}
		made, err := kgo.NewClient(append(s.options, s.roleOptions...)...)
		if err != nil {
			t.Fatal(err)
		}
		if got := made.OptValue(c.option); fmt.Sprint(got) != fmt.Sprint(c.want) {
			t.Errorf("%s: got %v, want %v", c.pairs, got, c.want)
		}
		made.Close()
	}
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	for _, c := range []struct {
		role        Role
		pairs, want string
	}{
		{Producer, "acks=2", `--p: acks: "2" is not one of all, -1, 1, 0`},
		{Producer, "acks=1 enable.idempotence=true", "needs acks=all"},
		{Producer, "linger.ms=soon", "not a whole number"},
		{Producer, "interceptor.classes=com.example.Spy", "com.example.Spy needs Java"},
		{Consumer, "group.id=g partition.assignment.strategy=com.example.Mine", "the Java class com.example.Mine"},
		{Consumer, "auto.offset.reset=by_duration:1h", "not a duration"},
		{Consumer, "isolation.levl=read_committed", "did you mean isolation.level?"},
		{Admin, "security.protocol=SASL_PLAINTEXT", "GSSAPI"},
		{Admin, "security.protocol=SASL_PLAINTEXT sasl.mechanism=PLAIN", "sasl.jaas.config: must hold"},
		{Admin, "security.protocol=SSL ssl.truststore.certificates=junk", "cannot read certificates"},
	} {
		if _, err := translatePairs(c.role, strings.Fields(c.pairs)...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.pairs, err, c.want)
		}
	}
}

func TestLoginComesFromJAAS(t *testing.T) {
	s, err := translatePairs(Admin, "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN",
		`sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username = 'al' password="a \"b\"; username=c";`)
	if err != nil {
		t.Fatal(err)
	}
	if _, first, _ := s.security.mechanism.Authenticate(t.Context(), ""); string(first) != "\x00al\x00"+`a "b"; username=c` {
		t.Errorf("sent %q", first)
	}
}

func TestRecordsWithoutKeysSpreadEvenly(t *testing.T) {
	partitioner, counts := spreading{runBytes: 1000}.ForTopic("t"), make([]int, 3)
	for i := 1; i <= 30_000; i++ {
		counts[partitioner.Partition(&kgo.Record{Value: make([]byte, 99)}, 3)]++
		if gap := max(counts[0], counts[1], counts[2]) - min(counts[0], counts[1], counts[2]); gap > 10 || i <= singleRecords && gap > 1 {
			t.Fatalf("after %d records: %v", i, counts)
		}
	}
}

func TestChangingACopyOfPropertiesLeavesTheOriginal(t *testing.T) {
	original := append(make(Properties, 0, 8), Property{Key: "a", Value: "1"})
	first, second := original, original
	first.Set("b", "first", "")
	second.Set("b", "second", "")
	second.SetDefault("c", "3")
	if original.Get("a") != "1" || first.Get("b") != "first" {
		t.Errorf("the original is %v, and a copy %v", original, first)
	}
}
