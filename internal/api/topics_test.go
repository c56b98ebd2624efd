package api_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

func deleteTopic(c *rig.Conn, name string) int16 {
	return rig.Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}, TimeoutMillis: 30_000}).Topics[0].ErrorCode
}

func TestARecreatedTopicStartsEmptyUnderANewID(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	c.Write("t", 0, "old")
	before := rig.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 12}).Topics[0].TopicID
	rig.ExpectCode(t, deleteTopic(c, "t"), nil)
	if c.Create(rig.Topic{Name: "t"}) == before {
		t.Error("the new topic has the old id")
	}
	c.Write("t", 0, "new")
	cluster.Kill(1)
	cluster.Start(1)
	expectValues(t, rig.Dial(t, cluster.Addr(1)), "new")
}

func TestProtectedAndInternalTopicsStay(t *testing.T) {
	_, c := start(t, rig.Topic{Config: map[string]string{"deletion.protection": "true"}})
	rig.ExpectCode(t, rig.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).ErrorCode, nil)
	for _, name := range []string{"t", "__consumer_offsets"} {
		if deleteTopic(c, name) == 0 || len(c.Describe(name)) == 0 {
			t.Errorf("%s was deleted", name)
		}
	}
	rig.ExpectCode(t, c.Produce(rig.ProduceRequest("__consumer_offsets", 0, -1, rig.Batch(batch.NoProducer, "x"))).ErrorCode, kerr.InvalidTopicException)
}

func TestAutoCreationNeedsBothTheBrokerAndTheRequest(t *testing.T) {
	for _, enabled := range []string{"true", "false"} {
		t.Run(enabled, func(t *testing.T) {
			_, c := start(t, rig.Topic{}, klammtest.WithSettings(map[string]string{"auto.create.topics.enable": enabled, "num.partitions": "4"}))
			ask := func(name string, allow bool) kmsg.MetadataResponseTopic {
				req := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: allow, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
				return rig.Ask[*kmsg.MetadataResponse](c, req).Topics[0]
			}
			rig.ExpectCode(t, ask("new", false).ErrorCode, kerr.UnknownTopicOrPartition)
			rig.ExpectCode(t, ask("no/name", true).ErrorCode, kerr.InvalidTopicException)
			if got, want := len(ask("new", true).Partitions), map[string]int{"true": 4}[enabled]; got != want {
				t.Errorf("the topic has %d partitions, want %d", got, want)
			}
		})
	}
}

func TestSettingsAndPartitionsChangeWhileRunning(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	admin, ctx := kadm.NewClient(rig.NewClient(t, cluster.Addrs())), rig.Context(t)
	check := func(altered kadm.AlterConfigsResponses, err error) {
		t.Helper()
		if err != nil || altered[0].Err != nil {
			t.Fatal(err, altered)
		}
	}
	expect := func(value string, source kmsg.ConfigSource, want *kerr.Error) {
		t.Helper()
		got := rig.Ask[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"max.message.bytes"}},
		}}).Resources[0].Configs[0]
		if *got.Value != value || got.Source != source {
			t.Fatalf("max.message.bytes is %s from %v, want %s from %v", *got.Value, got.Source, value, source)
		}
		rig.ExpectCode(t, c.Produce(rig.ProduceRequest("t", 0, -1, rig.Batch(batch.NoProducer, strings.Repeat("x", 2000)))).ErrorCode, want)
	}
	expect("1048588", kmsg.ConfigSourceDefaultConfig, nil)
	check(admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("1000")}}))
	expect("1000", kmsg.ConfigSourceDynamicDefaultBrokerConfig, kerr.MessageTooLarge)
	check(admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "message.max.bytes", Value: new("5000")}}, 1))
	expect("5000", kmsg.ConfigSourceDynamicBrokerConfig, nil)
	check(admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("500")}}, "t"))
	expect("500", kmsg.ConfigSourceDynamicTopicConfig, kerr.MessageTooLarge)

	if grown, err := admin.UpdatePartitions(ctx, 3, "t"); err != nil || grown.Error() != nil {
		t.Fatal(err, grown)
	}
	c.Write("t", 2, "at once")
}

func TestEveryAdvertisedVersionIsAnswered(t *testing.T) {
	_, c := start(t, rig.Topic{})
	for _, served := range rig.Ask[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		for version := served.MinVersion; version <= served.MaxVersion; version++ {
			req := kmsg.RequestForKey(served.ApiKey)
			if req.SetVersion(version); served.ApiKey == kmsg.Produce.Int16() {
				req.(*kmsg.ProduceRequest).Acks = 1
			}
			if _, err := c.Try(req); err != nil {
				t.Errorf("an empty %s of version %d: %v", kmsg.NameForKey(served.ApiKey), version, err)
			}
		}
	}
}
