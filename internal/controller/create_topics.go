package controller

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// MaxNewPartitions is the most partitions that one request may create. They all go in one entry of the log.
	MaxNewPartitions = 100_000
	// MetadataTopic is the name under which DescribeQuorum shows the metadata log.
	MetadataTopic = "__cluster_metadata"

	maxTopicNameLength = 249
	defaultFactor      = 3
)

var errTooManyPartitions = protocol.Errorf(kerr.PolicyViolation, "One request may create at most %d partitions.", MaxNewPartitions)

// CheckTopicName says why no topic can have the name, or returns nil.
func CheckTopicName(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	switch {
	case name == "" || name == "." || name == "..":
		return protocol.Errorf(kerr.InvalidTopicException, "A topic cannot be named '%s'.", name)
	case len(name) > maxTopicNameLength:
		return protocol.Errorf(kerr.InvalidTopicException, "A topic's name may have %d characters, not %d.", maxTopicNameLength, len(name))
	case strings.ContainsFunc(name, illegal):
		return protocol.Errorf(kerr.InvalidTopicException, "Topic name %q may hold only ASCII letters, digits, '.', '_' and '-'.", name)
	}
	return nil
}

// CreateTopics creates each topic of the request that is valid.
func (c *Controller) CreateTopics(image *metadata.Image, req *kmsg.CreateTopicsRequest) (Decision, *kmsg.CreateTopicsResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	settings := x.settings()
	mentions, total := map[string]int{}, int64(0)
	for _, topic := range req.Topics {
		mentions[topic.Topic]++
		total += int64(max(0, partitionCount(&topic, settings)))
	}
	for _, topic := range req.Topics {
		var t *metadata.Topic
		var err error
		switch count := mentions[topic.Topic]; {
		case total > MaxNewPartitions:
			err = errTooManyPartitions
		case count == 0:
			continue // a repeated name is answered once
		case count > 1:
			err, mentions[topic.Topic] = duplicateTopic(topic.Topic), 0
		default:
			t, err = x.createTopic(&topic, settings)
		}
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic, result.Configs = topic.Topic, []kmsg.CreateTopicsResponseTopicConfig{} // empty, not null
		result.ErrorCode, result.ErrorMessage = outcome(err)
		if err == nil {
			result.TopicID, result.NumPartitions, result.ReplicationFactor = t.ID, t.NumPartitions(), int16(t.Factor)
			if req.Version >= 5 {
				result.Configs = x.describeTopic(t, settings)
			}
		}
		resp.Topics = append(resp.Topics, result)
	}
	return x.decideUnless(req.ValidateOnly), resp
}

func duplicateTopic(name string) error {
	return protocol.Errorf(kerr.InvalidRequest, "The request names topic '%s' more than once.", name)
}

func partitionCount(topic *kmsg.CreateTopicsRequestTopic, settings *config.Values) int32 {
	switch {
	case len(topic.ReplicaAssignment) > 0:
		return int32(len(topic.ReplicaAssignment))
	case topic.NumPartitions == -1:
		return int32(settings.Int("num.partitions"))
	default:
		return topic.NumPartitions
	}
}

func (x *change) createTopic(topic *kmsg.CreateTopicsRequestTopic, settings *config.Values) (*metadata.Topic, error) {
	if err := x.checkNewName(topic.Topic); err != nil {
		return nil, err
	}
	overrides := map[string]string{}
	for _, setting := range topic.Configs {
		if setting.Value == nil {
			return nil, protocol.Errorf(kerr.InvalidConfig, "Setting %s has no value.", setting.Name)
		}
		overrides[setting.Name] = *setting.Value
	}
	if err := config.ValidateTopic(overrides); err != nil {
		return nil, err
	}
	assignments, err := x.assign(topic, settings)
	if err != nil {
		return nil, err
	}
	return x.addTopic(&metadata.Topic{Name: topic.Topic, Config: overrides}, assignments), nil
}

func (x *change) addTopic(t *metadata.Topic, assignments [][]int32) *metadata.Topic {
	if t.Factor = len(assignments[0]); t.ID.IsZero() {
		t.ID = x.c.newID()
	}
	if len(t.Config) == 0 {
		t.Config = nil
	}
	x.emit(metadata.Record{Topic: t})
	x.addPartitions(t.ID, assignments)
	return x.TopicByID(t.ID)
}

func (x *change) checkNewName(name string) error {
	if name == MetadataTopic {
		return protocol.Errorf(kerr.InvalidRequest, "The name '%s' is reserved for the metadata log.", name)
	}
	if x.Topic(name) != nil {
		return protocol.Errorf(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	if other := x.CollidingTopic(name); other != nil {
		return protocol.Errorf(kerr.InvalidTopicException,
			"Topic '%s' collides with '%s': metric names do not tell '.' from '_'.", name, other.Name)
	}
	return CheckTopicName(name)
}

// assign returns the replicas of each partition of a new topic.
func (x *change) assign(topic *kmsg.CreateTopicsRequestTopic, settings *config.Values) ([][]int32, error) {
	count, factor := partitionCount(topic, settings), int(topic.ReplicationFactor)
	if len(topic.ReplicaAssignment) > 0 {
		if factor != -1 || topic.NumPartitions != -1 {
			return nil, protocol.Errorf(kerr.InvalidRequest, "With an assignment, the partition count and replication factor must be -1.")
		}
		assignments, seen := make([][]int32, count), make([]bool, count)
		for _, a := range topic.ReplicaAssignment {
			if a.Partition < 0 || a.Partition >= count || seen[a.Partition] {
				return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "The assignment must name the partitions 0 to %d once each.", count-1)
			}
			assignments[a.Partition], seen[a.Partition] = a.Replicas, true
		}
		return assignments, x.checkAssignments(assignments, len(assignments[0]))
	}
	if factor == -1 {
		factor = defaultFactorOf(x.Image, settings)
	}
	if factor < 1 {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "The replication factor must be at least 1, or -1 for the default.")
	}
	if count < 1 {
		return nil, protocol.Errorf(kerr.InvalidPartitions, "The number of partitions must be at least 1, or -1 for the default.")
	}
	return x.newPlacer(nil).placeAll(count, factor)
}

func defaultFactorOf(image *metadata.Image, settings *config.Values) int {
	if settings.IsSet("default.replication.factor") {
		return settings.Int("default.replication.factor")
	}
	return max(1, min(defaultFactor, image.NumBrokers()))
}

func (x *change) describeTopic(t *metadata.Topic, settings *config.Values) []kmsg.CreateTopicsResponseTopicConfig {
	var configs []kmsg.CreateTopicsResponseTopicConfig
	for _, entry := range settings.Topic(t.Config).Entries() {
		if entry.Name == "min.insync.replicas" { // the cluster's choice, not the controller's file's
			entry.Value = new(strconv.Itoa(x.MinISR(t)))
		}
		configs = append(configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: entry.Name, Value: entry.Value, ReadOnly: entry.ReadOnly, Source: int8(entry.Source), IsSensitive: entry.Sensitive,
		})
	}
	slices.SortFunc(configs, func(a, b kmsg.CreateTopicsResponseTopicConfig) int { return strings.Compare(a.Name, b.Name) })
	return configs
}
