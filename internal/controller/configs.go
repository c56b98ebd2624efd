package controller

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// resource is a topic, a group, a broker, or with an empty name all brokers.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// alteration is the part of either kind of request that concerns one resource.
type alteration struct {
	resource
	ops []config.Op
	// replace drops the settings that ops does not name.
	replace bool
}

// AlterConfigs replaces all the dynamic settings of each resource.
func (c *Controller) AlterConfigs(image *metadata.Image, req *kmsg.AlterConfigsRequest) (Decision, *kmsg.AlterConfigsResponse) {
	var alterations []alteration
	for _, r := range req.Resources {
		a := alteration{resource: resource{r.ResourceType, r.ResourceName}, replace: true}
		for _, setting := range r.Configs {
			a.ops = append(a.ops, config.Op{Name: setting.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: setting.Value})
		}
		alterations = append(alterations, a)
	}
	x, resp := c.begin(image), req.ResponseKind().(*kmsg.AlterConfigsResponse)
	for _, result := range x.alterAll(alterations) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource(result))
	}
	return x.decideUnless(req.ValidateOnly), resp
}

// IncrementalAlterConfigs changes the named settings of each resource.
func (c *Controller) IncrementalAlterConfigs(image *metadata.Image, req *kmsg.IncrementalAlterConfigsRequest) (Decision, *kmsg.IncrementalAlterConfigsResponse) {
	var alterations []alteration
	for _, r := range req.Resources {
		a := alteration{resource: resource{r.ResourceType, r.ResourceName}}
		for _, setting := range r.Configs {
			a.ops = append(a.ops, config.Op{Name: setting.Name, Op: setting.Op, Value: setting.Value})
		}
		alterations = append(alterations, a)
	}
	x, resp := c.begin(image), req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	resp.Resources = x.alterAll(alterations)
	return x.decideUnless(req.ValidateOnly), resp
}

func (x *change) alterAll(alterations []alteration) (results []kmsg.IncrementalAlterConfigsResponseResource) {
	mentions := map[resource]int{}
	for _, a := range alterations {
		mentions[a.resource]++
	}
	for _, a := range alterations {
		err := a.check()
		switch {
		case mentions[a.resource] > 1:
			err = protocol.Errorf(kerr.InvalidRequest, "The request names resource '%s' more than once.", a.name)
		case err != nil:
		case a.kind == kmsg.ConfigResourceTypeTopic:
			err = x.alterTopic(a)
		case a.kind == kmsg.ConfigResourceTypeBroker:
			err = x.alterBroker(a)
		case a.kind == kmsg.ConfigResourceTypeGroupConfig:
			err = x.alterGroup(a)
		default:
			err = protocol.Errorf(kerr.InvalidRequest, "Only topics, groups and brokers have settings that can be altered, not resource type %d.", a.kind)
		}
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name}
		result.ErrorCode, result.ErrorMessage = outcome(err)
		results = append(results, result)
	}
	return results
}

// base returns the settings that the operations apply to.
func (a alteration) base(current map[string]string) map[string]string {
	if a.replace {
		return nil
	}
	return current
}

func (a alteration) check() error {
	seen := map[string]bool{}
	for _, op := range a.ops {
		if seen[op.Name] {
			return protocol.Errorf(kerr.InvalidRequest, "The request names setting %s more than once.", op.Name)
		}
		seen[op.Name] = true
		if op.Value == nil && op.Op != kmsg.IncrementalAlterConfigOpDelete {
			return protocol.Errorf(kerr.InvalidRequest, "Setting %s has no value.", op.Name)
		}
	}
	return nil
}

func (x *change) alterTopic(a alteration) error {
	if a.name == "" {
		return protocol.Errorf(kerr.InvalidRequest, "The topic's name is empty. Defaults for all topics are broker settings.")
	}
	if err := CheckTopicName(a.name); err != nil {
		return err
	}
	t := x.Topic(a.name)
	var current map[string]string
	if t != nil {
		current = t.Config
	}
	values, err := config.AlterTopic(a.base(current), a.ops)
	if err != nil {
		return err
	}
	if err := config.ValidateTopic(values); err != nil {
		return err
	}
	if t == nil {
		return unknownTopic(a.name)
	}
	if t.Mirror.IsFollowing() && !maps.Equal(MirrorConfig(t.Config, values), values) {
		return errMirror(t, "Its settings follow the source's, but for those about replicas")
	}
	if !maps.Equal(values, t.Config) {
		x.editTopic(t, func(t *metadata.Topic) { t.Config = values })
	}
	return nil
}

// editTopic changes what a topic's minimums and elections depend on.
func (x *change) editTopic(t *metadata.Topic, edit func(*metadata.Topic)) {
	edited := new(*t)
	edit(edited)
	x.emit(metadata.Record{Topic: edited})
	x.reviewMinimums(slices.Values([]*metadata.Topic{x.TopicByID(t.ID)}))
	for i, p := range x.TopicByID(t.ID).Partitions() {
		if waiting(p) {
			x.update(t, i, nil)
		}
	}
}

// reviewDefaults follows a change of the cluster's settings.
func (x *change) reviewDefaults() {
	x.reviewMinimums(x.Topics())
	x.updateWhere(waiting, nil)
}

// waiting reports whether a partition waits for something that a new setting may allow.
func waiting(p *metadata.Partition) bool { return p.Leader == metadata.NoLeader || p.Reassigning() }

func (x *change) alterGroup(a alteration) error {
	if a.name == "" || len(a.name) > math.MaxInt16 {
		return protocol.Errorf(kerr.InvalidRequest, "The group's id is empty or too long. Defaults for all groups are broker settings.")
	}
	values, err := config.AlterGroup(a.base(x.GroupConfig(a.name)), a.ops)
	if err != nil {
		return err
	}
	if err := x.c.static.ValidateGroup(values); err != nil {
		return err
	}
	if !maps.Equal(values, x.GroupConfig(a.name)) {
		x.emit(metadata.Record{GroupConfig: &metadata.GroupConfig{Group: a.name, Values: values}})
	}
	return nil
}

func (x *change) alterBroker(a alteration) error {
	id, scope := metadata.AllBrokers, config.ClusterWide
	if a.name != "" {
		parsed, err := strconv.ParseInt(a.name, 10, 32)
		if err != nil || parsed < 0 {
			return protocol.Errorf(kerr.InvalidRequest, "'%s' is not a broker id.", a.name)
		}
		id, scope = int32(parsed), config.PerBroker
		if x.Broker(id) == nil {
			return protocol.Errorf(kerr.InvalidRequest, "Broker %d is not registered.", id)
		}
	}
	values, err := config.AlterBroker(a.base(x.BrokerConfig(id)), a.ops)
	if err != nil {
		return err
	}
	if err := config.ValidateBroker(scope, values); err != nil {
		return err
	}
	// The controller's elections follow these, and it has one value for the whole cluster.
	for _, name := range []string{"min.insync.replicas", "min.insync.racks", "unclean.leader.election.enable"} {
		if _, ok := values[name]; ok && scope == config.PerBroker {
			return protocol.Errorf(kerr.InvalidConfig, "%s can be set for a topic or for all brokers, but not for one broker.", name)
		}
	}
	if maps.Equal(values, x.BrokerConfig(id)) {
		return nil
	}
	x.emit(metadata.Record{Config: &metadata.BrokerConfig{Broker: id, Values: values}})
	if id == metadata.AllBrokers {
		x.reviewDefaults()
	}
	return nil
}
