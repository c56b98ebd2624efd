package oracle

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

const (
	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
)

// topicSettingRules are for a reply that, if listed is true, lists all the settings of a topic.
func topicSettingRules(listed bool) []rule {
	return []rule{
		differs("own-settings", `Configs\[(deletion.protection|min.insync.racks)\]`).when(listed),
		differs("background-sync", `Configs\[flush.ms\]`).when(listed),
		differs("min-isr", `Configs\[min.insync.replicas\].(Source|ConfigSynonyms)`).when(listed),
	}
}

func describeConfigs(kind kmsg.ConfigResourceType, name string, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, ConfigNames: keys},
	}}
}

type configOp = kmsg.IncrementalAlterConfigsRequestResourceConfig

func setting(name, value string) configOp { return configOp{Name: name, Value: &value} }

func alterIncrementally(kind kmsg.ConfigResourceType, name string, ops ...configOp) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, Configs: ops},
	}}
}

func alterWhole(kind kmsg.ConfigResourceType, name string, ops ...configOp) *kmsg.AlterConfigsRequest {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, op := range ops {
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: op.Name, Value: op.Value})
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

func TestDescribeConfigs(t *testing.T) {
	single.eachVersion(t, kmsg.DescribeConfigs, func(s *side, _ int16) {
		a := s.create(rig.Topic{Name: "a", Config: map[string]string{"retention.ms": "5000", "cleanup.policy": "compact, delete"}})
		s.check("a topic", describeConfigs(ofTopic, a.name), topicSettingRules(true)...)
		s.check("some keys", describeConfigs(ofTopic, a.name, "retention.ms", "nonsense"))
		s.check("without synonyms", with(describeConfigs(ofTopic, a.name, "retention.ms"), func(r *kmsg.DescribeConfigsRequest) {
			r.IncludeSynonyms, r.IncludeDocumentation = false, true
		}), varies(`Documentation="\w`))
		s.check("unknown topic", describeConfigs(ofTopic, missing.name))
		s.check("invalid topic", describeConfigs(ofTopic, "a b"))
		s.check("no topic", describeConfigs(ofTopic, ""))
		s.check("all brokers", describeConfigs(ofBroker, ""), differs("min-isr", `Configs(=null|\[min.insync.replicas\])`))
		s.check("another broker", describeConfigs(ofBroker, "2"))
		s.check("no broker", describeConfigs(ofBroker, "one"))
		s.check("unknown kind", describeConfigs(3, "a"))
		s.check("nothing", &kmsg.DescribeConfigsRequest{})
		s.check("a group", describeConfigs(kmsg.ConfigResourceTypeGroupConfig, "g", "nonsense"))
	})
}

func TestBrokerSettings(t *testing.T) {
	single.compare(t, func(s *side) {
		described := s.ask(describeConfigs(ofBroker, "1")).(*kmsg.DescribeConfigsResponse).Resources[0].Configs
		s.note("all", described,
			varies(`^\[(listeners|controller.quorum.voters)\].*Value=`),
			differs("own-settings", `^\[(min.insync.racks|max.batch.expanded.bytes|max.producer.ids.per.partition|log.dir.reserve.bytes|metrics.max.series|(log.scrub|http|logging).[a-z.]+)\]`),
			differs("group-members", `^\[group(.consumer)?.max.size\].*Value="100000"`),
			differs("background-sync", `^\[log.flush.interval.ms\]`),
			differs("min-isr", `^\[min.insync.replicas\].(Source|ConfigSynonyms)`),
			differs("session-timeout", `^\[broker.(heartbeat.interval|session.timeout).ms\].*Value=`),
			differs("rebalance-delay", `^\[group.initial.rebalance.delay.ms\].*Value="150"`),
			differs("lone-node", `^\[(node.id|process.roles|controller.listener.names)\].ConfigSynonyms\[.*#2\]`),
			differs("data-directory", `^\[log.dir\].*Value=`),
			differs("fixed-listeners", `^\[(listeners|listener.security.protocol.map)\].ReadOnly=true`))
	})
}

// TestTopicSettingValues tries every setting of Kafka's with values of every kind.
func TestTopicSettingValues(t *testing.T) {
	values := []string{"", "x", "true", "FALSE", "-2", "-1", "0", "1", "0.5", "10", "23", "1048576", "2147483648", "9223372036854775808", " 1 ", "0:1", "*", "compact,compact", "gzip", "GZIP", "LogAppendTime"}
	var keys []string
	single.compare(t, func(s *side) {
		a := s.create(rig.Topic{Name: "a"})
		if s.isKafka() {
			for _, c := range s.ask(describeConfigs(ofTopic, a.name)).(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
				keys = append(keys, c.Name)
			}
		}
		for _, key := range keys {
			req := &kmsg.CreateTopicsRequest{ValidateOnly: true, TimeoutMillis: 30_000}
			for i, value := range values {
				name := fmt.Sprint(a.name, i)
				s.aliases.names[name] = key + " " + value
				req.Topics = append(req.Topics, rig.Topic{Name: name, Config: map[string]string{key: value}}.CreateRequest().Topics...)
			}
			resp := s.ask(req).(*kmsg.CreateTopicsResponse)
			for i := range resp.Topics {
				resp.Topics[i] = kmsg.CreateTopicsResponseTopic{Topic: resp.Topics[i].Topic, ErrorCode: resp.Topics[i].ErrorCode}
			}
			s.note(key, resp)
		}
	})
}

// checkRefusedAlterations holds what both kinds of request refuse.
func checkRefusedAlterations[Request kmsg.Request](s *side, a topic, alter func(kmsg.ConfigResourceType, string, ...configOp) Request) {
	good := setting("retention.ms", "1")
	s.check("unknown topic", alter(ofTopic, missing.name, good))
	s.check("invalid topic", alter(ofTopic, "a b", good))
	s.check("no topic", alter(ofTopic, "", good))
	s.check("unknown setting", alter(ofTopic, a.name, setting("nonsense", "1")))
	s.check("bad value", alter(ofTopic, a.name, good, setting("segment.ms", "soon")))
	s.check("null value", alter(ofTopic, a.name, configOp{Name: "retention.ms"}))
	s.check("a setting twice", alter(ofTopic, a.name, good, good))
	s.check("settings at odds", alter(ofTopic, a.name, setting("min.compaction.lag.ms", "9"), setting("max.compaction.lag.ms", "1")))
	s.check("unknown kind", alter(3, a.name, good))
	s.check("a read-only setting", alter(ofBroker, "1", setting("node.id", "2")))
	s.check("a broker's bad value", alter(ofBroker, "1", setting("log.retention.ms", "soon")))
	s.check("a bad value for all brokers", alter(ofBroker, "", setting("log.retention.ms", "soon")))
	s.check("another broker", alter(ofBroker, "2", setting("log.retention.ms", "1")))
	s.check("no broker", alter(ofBroker, "one", setting("log.retention.ms", "1")))
	s.check("one broker's minimum", alter(ofBroker, "1", setting("min.insync.replicas", "2")))
}

func TestAlterConfigs(t *testing.T) {
	single.eachVersion(t, kmsg.AlterConfigs, func(s *side, _ int16) {
		a := s.create(rig.Topic{Name: "a", Config: map[string]string{"segment.ms": "1000"}})
		checkRefusedAlterations(s, a, alterWhole)
		s.check("replaced", alterWhole(ofTopic, a.name, setting("retention.ms", "7")))
		s.check("validated only", with(alterWhole(ofTopic, a.name), func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }))
		described := describeConfigs(ofTopic, a.name, "segment.ms", "retention.ms")
		s.await(described, `\[retention.ms\].Value="7"`)
		s.check("in effect", described)
	})
}

func TestIncrementalAlterConfigs(t *testing.T) {
	op := func(kind kmsg.IncrementalAlterConfigOp, name, value string) configOp {
		return configOp{Name: name, Op: kind, Value: &value}
	}
	const remove, add, subtract = kmsg.IncrementalAlterConfigOpDelete, kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract
	single.eachVersion(t, kmsg.IncrementalAlterConfigs, func(s *side, _ int16) {
		a := s.create(rig.Topic{Name: "a", Config: map[string]string{"segment.ms": "1000"}})
		checkRefusedAlterations(s, a, alterIncrementally)
		changes := 0
		change := func(label string, ops ...configOp) {
			changes++
			s.check(label, alterIncrementally(ofTopic, a.name, append(ops, setting("retention.ms", fmt.Sprint(changes)))...))
			described := describeConfigs(ofTopic, a.name, "segment.ms", "retention.ms", "cleanup.policy")
			s.await(described, fmt.Sprintf(`\[retention.ms\].Value="%d"`, changes))
			s.check(label+", in effect", described)
		}
		change("added to the default", op(add, "cleanup.policy", "compact"))
		change("added again", op(add, "cleanup.policy", "compact"))
		change("subtracted", op(subtract, "cleanup.policy", "delete,absent"))
		change("removed", configOp{Name: "segment.ms", Op: remove}, configOp{Name: "flush.ms", Op: remove})
		s.check("an unknown setting removed", alterIncrementally(ofTopic, a.name, configOp{Name: "nonsense", Op: remove}))
		s.check("added to a number", alterIncrementally(ofTopic, a.name, op(add, "segment.ms", "1")))
		s.check("an unknown operation", alterIncrementally(ofTopic, a.name, op(9, "segment.ms", "1")), differs("named-errors", `=INVALID_REQUEST`))
		validated := func(label string, req *kmsg.IncrementalAlterConfigsRequest, rules ...rule) {
			req.ValidateOnly = true
			s.check(label, req, rules...)
		}
		validated("one broker's unclean elections", alterIncrementally(ofBroker, "1", setting("unclean.leader.election.enable", "true")),
			differs("unclean-per-broker", `=INVALID_CONFIG`))
		validated("a broker's unknown setting", alterIncrementally(ofBroker, "1", setting("nonsense", "1")), differs("unknown-settings", `=INVALID_CONFIG`))
		validated("a logger", alterIncrementally(kmsg.ConfigResourceTypeBrokerLogger, "1", setting("root", "WARN")),
			differs("config-resources", `=INVALID_REQUEST`))

		const key = "log.retention.ms"
		for i, broker := range []string{"", "1"} {
			value := fmt.Sprint(1<<40 + i)
			s.check("set for broker "+broker, alterIncrementally(ofBroker, broker, setting(key, value)))
			s.await(describeConfigs(ofBroker, "1", key), `\[`+key+`\].Value="`+value)
			s.check("the broker's", describeConfigs(ofBroker, broker, key))
			s.check("the topic's", describeConfigs(ofTopic, a.name, "retention.ms"))
		}
		for _, broker := range []string{"", "1"} {
			s.check("removed for broker "+broker, alterIncrementally(ofBroker, broker, configOp{Name: key, Op: remove}))
		}
		s.await(describeConfigs(ofBroker, "1", key), `\[`+key+`\].Value=null`)
	})
}

func TestListConfigResources(t *testing.T) {
	single.eachVersion(t, kmsg.ListConfigResources, func(s *side, version int16) {
		s.create(rig.Topic{Name: "a"})
		const loggers = 8
		for _, kinds := range [][]int8{nil, {2}, {4}, {4, 4}, {loggers}, {16}, {3}} {
			s.check(fmt.Sprint("kinds ", kinds), &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds},
				varies(`^ConfigResources\[[^1a]|^ConfigResources\[[1a][^#\]]`),
				differs("config-resources", `^ConfigResources(=null|\[1)`).when(version >= 1 && (kinds == nil || kinds[0] == loggers)))
		}
	})
}

func TestGroupSettings(t *testing.T) {
	const kind, session, interval = kmsg.ConfigResourceTypeGroupConfig, "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"
	single.compare(t, func(s *side) {
		group := s.name("g")
		s.check("all", describeConfigs(kind, group), differs("group-settings", `^Resources\[g\].Configs\[(share|streams|errors|consumer.assignor)\.`))
		s.check("no name", describeConfigs(kind, ""))
		s.check("set for no name", alterIncrementally(kind, "", setting(session, "50000")))
		for _, op := range []configOp{
			setting(session, "44999"), setting(session, "60001"), setting(session, "soon"), setting(interval, "4999"), setting("nonsense", "1"),
			setting("consumer.assignment.interval.ms", "15001"), setting(session, "50000"),
		} {
			s.check(op.Name+"="+*op.Value, alterIncrementally(kind, group, op))
		}
		s.await(describeConfigs(kind, group, session), `Value="50000"`)
		s.check("set", describeConfigs(kind, group, session, interval))
		s.check("listed", &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kind)}})
		s.check("a share group's", with(alterIncrementally(kind, group, setting("share.session.timeout.ms", "50000")),
			func(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }), differs("group-settings", `=INVALID_CONFIG`))
		s.check("removed", alterIncrementally(kind, group, configOp{Name: session, Op: kmsg.IncrementalAlterConfigOpDelete}))
	})
}
