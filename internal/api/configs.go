package api

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

func (c *conn) describeConfigs(req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	resp, image := kmsg.NewPtrDescribeConfigsResponse(), c.image()
	for _, asked := range req.Resources {
		entries, err := c.configEntries(image, asked.ResourceType, asked.ResourceName)
		c.Describing(len(entries))
		described := kmsg.DescribeConfigsResponseResource{
			ResourceType: asked.ResourceType, ResourceName: asked.ResourceName,
			ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
		}
		for _, entry := range entries {
			if len(asked.ConfigNames) == 0 || slices.Contains(asked.ConfigNames, entry.Name) {
				described.Configs = append(described.Configs, describeEntry(entry, req))
			}
		}
		resp.Resources = append(resp.Resources, described)
	}
	return resp
}

func (c *conn) configEntries(image *metadata.Image, kind kmsg.ConfigResourceType, name string) ([]config.Entry, error) {
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		if err := controller.CheckTopicName(name); err != nil {
			return nil, err
		}
		topic := image.Topic(name)
		if topic == nil {
			return nil, kerr.UnknownTopicOrPartition
		}
		return c.topicEntries(image, topic), nil
	case kind == kmsg.ConfigResourceTypeGroupConfig && name == "":
		return nil, protocol.Errorf(kerr.InvalidRequest, "The group's id is empty.")
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		return c.settings().Group(image.GroupConfig(name)).Entries(), nil
	case kind != kmsg.ConfigResourceTypeBroker:
		return nil, protocol.Errorf(kerr.InvalidRequest, "Only topics, groups and brokers have settings, not resources of type %d.", kind)
	case name == "":
		return config.ClusterEntries(image.ClusterConfig()), nil
	case name != strconv.Itoa(int(c.Node.ID)):
		return nil, protocol.Errorf(kerr.InvalidRequest, "This is broker %d, which cannot describe broker %q.", c.Node.ID, name)
	}
	// Two defaults follow the size of the cluster: show what a topic made now would get.
	factor := min(3, image.NumBrokers())
	values := c.settings().WithDefault("default.replication.factor", factor)
	minISR := image.MinISR(&metadata.Topic{Factor: values.Int("default.replication.factor")})
	return values.WithDefault("min.insync.replicas", minISR).Entries(), nil
}

func (c *conn) topicEntries(image *metadata.Image, topic *metadata.Topic) []config.Entry {
	return c.settings().WithDefault("min.insync.replicas", image.MinISR(topic)).Topic(topic.Config).Entries()
}

func describeEntry(entry config.Entry, req *kmsg.DescribeConfigsRequest) kmsg.DescribeConfigsResponseResourceConfig {
	described := kmsg.DescribeConfigsResponseResourceConfig{
		Name: entry.Name, Value: entry.Value, ReadOnly: entry.ReadOnly, IsSensitive: entry.Sensitive,
		Source: entry.Source, IsDefault: entry.Source == kmsg.ConfigSourceDefaultConfig, ConfigType: entry.Type,
	}
	if req.IncludeDocumentation {
		described.Documentation = &entry.Help
	}
	if req.IncludeSynonyms {
		for _, s := range entry.Synonyms {
			described.ConfigSynonyms = append(described.ConfigSynonyms,
				kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: s.Name, Value: s.Value, Source: s.Source})
		}
	}
	return described
}

func (c *conn) alterConfigs(req *kmsg.AlterConfigsRequest) kmsg.Response {
	for _, r := range req.Resources {
		ops := each(r.Configs, func(s kmsg.AlterConfigsRequestResourceConfig) config.Op {
			return config.Op{Name: s.Name, Value: s.Value}
		})
		if err := c.checkStores(r.ResourceType, r.ResourceName, nil, ops); err != nil {
			return failed(req, err)
		}
	}
	return c.forward(req)
}

func (c *conn) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	for _, r := range req.Resources {
		ops := each(r.Configs, func(s kmsg.IncrementalAlterConfigsRequestResourceConfig) config.Op {
			return config.Op{Name: s.Name, Op: s.Op, Value: s.Value}
		})
		if err := c.checkStores(r.ResourceType, r.ResourceName, c.image().BrokerConfig(c.Node.ID), ops); err != nil {
			return failed(req, err)
		}
	}
	return c.forward(req)
}

// checkStores refuses a change of this broker's TLS settings that it could not load. Clients send a broker's settings
// to that broker for this reason. What else is wrong with the change, the controller says.
func (c *conn) checkStores(kind kmsg.ConfigResourceType, name string, current map[string]string, ops []config.Op) error {
	if kind != kmsg.ConfigResourceTypeBroker || name != strconv.Itoa(int(c.Node.ID)) ||
		!slices.ContainsFunc(ops, func(op config.Op) bool { return strings.Contains(op.Name, ".ssl.") }) {
		return nil
	}
	if next, err := config.AlterBroker(current, ops); err == nil {
		if err := c.CheckTLS(c.Node.Resolve(c.image().ClusterConfig(), next)); err != nil {
			return protocol.Errorf(kerr.InvalidRequest, "%v", err)
		}
	}
	return nil
}

func (c *conn) listConfigResources(req *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	resp, image := kmsg.NewPtrListConfigResourcesResponse(), c.image()
	kinds := req.ResourceTypes
	if len(kinds) == 0 && req.Version > 0 { // version 0 asks only for client metrics
		kinds = []int8{int8(kmsg.ConfigResourceTypeBroker), int8(kmsg.ConfigResourceTypeTopic), int8(kmsg.ConfigResourceTypeGroupConfig)}
	}
	slices.Sort(kinds)
	for _, kind := range slices.Compact(kinds) {
		add := func(name string) {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
		switch kmsg.ConfigResourceType(kind) {
		case kmsg.ConfigResourceTypeTopic:
			for topic := range image.Topics() {
				add(topic.Name)
			}
		case kmsg.ConfigResourceTypeBroker:
			for b := range image.Brokers() {
				if !b.Fenced {
					add(strconv.Itoa(int(b.ID)))
				}
			}
		case kmsg.ConfigResourceTypeGroupConfig:
			for _, id := range image.ConfiguredGroups() {
				add(id)
			}
		case kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
			// No resource of these kinds has settings here.
		default:
			return &kmsg.ListConfigResourcesResponse{ErrorCode: kerr.UnsupportedVersion.Code}
		}
	}
	return resp
}

func (c *conn) describeQuotas(req *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	return controller.DescribeClientQuotas(c.image(), req)
}
