package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// CreatePartitions adds partitions to each topic of the request for which that is valid.
func (c *Controller) CreatePartitions(image *metadata.Image, req *kmsg.CreatePartitionsRequest) (Decision, *kmsg.CreatePartitionsResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.CreatePartitionsResponse)
	mentions := map[string]int{}
	for _, topic := range req.Topics {
		mentions[topic.Topic]++
	}
	for _, topic := range req.Topics {
		var err error
		switch mentions[topic.Topic] {
		case 0:
			continue // a repeated name is answered once
		case 1:
			err = x.createPartitions(&topic)
		default:
			err, mentions[topic.Topic] = duplicateTopic(topic.Topic), 0
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic}
		result.ErrorCode, result.ErrorMessage = outcome(err)
		resp.Topics = append(resp.Topics, result)
	}
	return x.decideUnless(req.ValidateOnly), resp
}

func (x *change) createPartitions(topic *kmsg.CreatePartitionsRequestTopic) error {
	t := x.Topic(topic.Topic)
	if t == nil {
		return unknownTopic(topic.Topic)
	}
	if t.Mirror.IsFollowing() {
		return errMirror(t, "It has as many partitions as the source's")
	}
	if topic.Count <= t.NumPartitions() {
		return protocol.Errorf(kerr.InvalidPartitions, "Topic '%s' has %d partitions, so %d is no increase.", t.Name, t.NumPartitions(), topic.Count)
	}
	count := topic.Count - t.NumPartitions()
	if topic.Assignment != nil && len(topic.Assignment) != int(count) {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "The request adds %d partitions, but assigns %d.", count, len(topic.Assignment))
	}
	if len(x.records)+int(count) > MaxNewPartitions {
		return errTooManyPartitions
	}
	if protocol.IsInternalTopic(t.Name) {
		return protocol.Errorf(kerr.InvalidRequest, "Topic '%s' cannot grow: its coordinators would lose track of what it holds.", t.Name)
	}
	first := t.Partition(0)
	factor := len(first.Replicas) - len(first.Removing)
	var assignments [][]int32
	var err error
	if topic.Assignment == nil {
		assignments, err = x.newPlacer(t).placeAll(count, factor)
	} else {
		for _, a := range topic.Assignment {
			assignments = append(assignments, a.Replicas)
		}
		err = x.checkAssignments(assignments, factor)
	}
	if err == nil {
		x.addPartitions(t.ID, assignments)
	}
	return err
}
