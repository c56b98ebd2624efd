package api_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

func TestARequestPastALimitClosesItsConnection(t *testing.T) {
	_, c := start(t, rig.Topic{})
	for name, ask := range map[string]func(over int) kmsg.Request{
		"frame": func(over int) kmsg.Request {
			return &kmsg.ListGroupsRequest{Version: 4, StatesFilter: slices.Repeat([]string{strings.Repeat("a", 998)}, 65+over)}
		},
		"elements": func(over int) kmsg.Request {
			return &kmsg.MetadataRequest{Version: 4, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("t")}}, 500_000+over)}
		},
		"mentions": func(over int) kmsg.Request {
			broker := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}
			return &kmsg.DescribeConfigsRequest{Resources: slices.Repeat([]kmsg.DescribeConfigsRequestResource{broker}, 16+over)}
		},
	} {
		if _, err := c.Try(ask(0)); err != nil {
			t.Errorf("%s, at the limit: %v", name, err)
		}
		if _, err := c.Try(ask(1)); err == nil {
			t.Errorf("%s: a request past the limit was answered", name)
		}
	}
}

func TestCompressedRecordsAreHeldToTheirLimits(t *testing.T) {
	if testing.Short() {
		t.Skip("expands batches of 64 MiB")
	}
	_, c := start(t, rig.Topic{Config: map[string]string{"max.decompressed.message.bytes": "1000"}})
	c.Create(rig.Topic{Name: "plain"})
	c.Create(rig.Topic{Name: "roomy", Config: map[string]string{"max.message.bytes": "10000000"}})
	produce := func(topic string, codec batch.Codec, valueBytes ...int) int16 {
		var records []batch.Record
		for _, size := range valueBytes {
			records = append(records, batch.Record{Timestamp: time.Now().UnixMilli(), Value: make([]byte, size)})
		}
		b, err := batch.Build(nil, batch.NoProducer, codec, records)
		if err != nil {
			t.Fatal(err)
		}
		return c.Produce(rig.ProduceRequest(topic, 0, -1, b)).ErrorCode
	}
	rig.ExpectCode(t, produce("t", batch.Gzip, 900, 900), nil)
	rig.ExpectCode(t, produce("t", batch.Gzip, 900, 1000), kerr.InvalidRecord)
	rig.ExpectCode(t, produce("t", batch.None, 2000), nil)
	rig.ExpectCode(t, produce("plain", batch.Zstd, 64<<20), kerr.MessageTooLarge)
	rig.ExpectCode(t, produce("roomy", batch.Zstd, 64<<20), nil)
}

func TestAPartitionFullOfProducersRefusesNewOnesAndServesTheOld(t *testing.T) {
	_, c := start(t, rig.Topic{}, klammtest.WithSettings(map[string]string{"max.producer.ids.per.partition": "2"}))
	produce := func(id int64, sequence int32, value string) int16 {
		return c.Produce(rig.ProduceRequest("t", 0, -1, rig.Batch(batch.Producer{ID: id, BaseSequence: sequence}, value))).ErrorCode
	}
	rig.ExpectCode(t, produce(1, 0, "a"), nil)
	rig.ExpectCode(t, produce(2, 0, "b"), nil)
	rig.ExpectCode(t, produce(3, 0, "refused"), kerr.PolicyViolation)
	rig.ExpectCode(t, produce(1, 0, "a"), nil)
	rig.ExpectCode(t, produce(1, 1, "c"), nil)
	expectValues(t, c, "a", "b", "c")
}

func TestConsumersSessionsHoldOnlySoManyPartitions(t *testing.T) {
	if testing.Short() {
		t.Skip("fills a session with 250,000 partitions")
	}
	_, c := start(t, rig.Topic{})
	fetch := func(id, epoch int32, topic string, partitions int) int32 {
		req := rig.FetchRequest(topic, make([]int64, partitions)...)
		req.SessionID, req.SessionEpoch = id, epoch
		return rig.Ask[*kmsg.FetchResponse](c, req).SessionID
	}
	first := fetch(0, 0, "t", 250_000)
	if second := fetch(0, 0, "t", 1); first == 0 || second != 0 {
		t.Fatalf("got the sessions %d and %d, want only the first", first, second)
	}
	if grown := fetch(first, 1, "u", 1); grown != 0 {
		t.Error("a session grew past the limit")
	}
	if fetch(0, 0, "t", 1) == 0 {
		t.Error("a closed session kept its room")
	}
}

func TestOnlySmallFramesAreReadBeforeALogin(t *testing.T) {
	t.Parallel()
	cluster := klammtest.NewCluster(t, 1, klammtest.WithSettings(map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT", "inter.broker.listener.name": "PLAINTEXT",
		"sasl.enabled.mechanisms": "PLAIN", "sasl.mechanism.inter.broker.protocol": "PLAIN",
		"listener.name.plaintext.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b" user_a="b";`,
	}))
	for key, size := range map[kmsg.Key]uint32{kmsg.ApiVersions: 64<<10 + 1, kmsg.SASLAuthenticate: 512<<10 + 1, kmsg.Produce: 100} {
		socket, err := net.Dial("tcp", cluster.Addr(1))
		if err != nil {
			t.Fatal(err)
		}
		defer socket.Close()
		_ = socket.SetDeadline(time.Now().Add(20 * time.Second)) // short of the time that a frame has to arrive
		_, _ = socket.Write(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, size), uint16(key)))
		if _, err := socket.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the announcement of a %s of %d bytes got: %v", key.Name(), size, err)
		}
	}
}
