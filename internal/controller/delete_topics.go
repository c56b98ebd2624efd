package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// topicRef is how a request names a topic: by name, by id, or wrongly by both or neither.
type topicRef struct {
	named bool
	name  string
	id    protocol.UUID
}

// DeleteTopics deletes each topic of the request that may be deleted.
func (c *Controller) DeleteTopics(image *metadata.Image, req *kmsg.DeleteTopicsRequest) (Decision, *kmsg.DeleteTopicsResponse) {
	x := c.begin(image)
	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	refs := topicRefs(req)
	mentions := map[topicRef]int{}
	for _, ref := range refs {
		mentions[ref]++
	}
	answered := map[topicRef]bool{}
	for _, ref := range refs {
		t := image.TopicByID(ref.id)
		if ref.named {
			t = image.Topic(ref.name)
		}
		result := kmsg.DeleteTopicsResponseTopic{TopicID: ref.id}
		if ref.named {
			result.Topic = &ref.name
		}
		var err error
		switch {
		case !c.static.Bool("delete.topic.enable"):
			err = DeletionDisabled(req.Version)
		case ref.named != ref.id.IsZero():
			err = protocol.Errorf(kerr.InvalidRequest, "A topic must be given by either its name or its id.")
		case answered[ref]:
			continue
		case mentions[ref] > 1:
			err = protocol.Errorf(kerr.InvalidRequest, "The request gives this topic more than once.")
		case t == nil && ref.named:
			err = unknownTopic(ref.name)
		case t == nil:
			err = kerr.UnknownTopicID
		case !ref.named && mentions[topicRef{named: true, name: t.Name}] == 1:
			continue // answered under its name
		default:
			result.Topic, result.TopicID = &t.Name, t.ID
			if ref.named && mentions[topicRef{id: t.ID}] > 0 {
				err = protocol.Errorf(kerr.InvalidRequest, "The request gives topic '%s' by both its name and its id.", t.Name)
			} else {
				err = x.deleteTopic(t, req.Version)
			}
		}
		answered[ref] = true
		result.ErrorCode, result.ErrorMessage = outcome(err)
		resp.Topics = append(resp.Topics, result)
	}
	return x.decide(), resp
}

func topicRefs(req *kmsg.DeleteTopicsRequest) []topicRef {
	var refs []topicRef
	if req.Version < 6 {
		for _, name := range req.TopicNames {
			refs = append(refs, topicRef{named: true, name: name})
		}
		return refs
	}
	for _, topic := range req.Topics {
		ref := topicRef{id: topic.TopicID}
		if topic.Topic != nil {
			ref.named, ref.name = true, *topic.Topic
		}
		refs = append(refs, ref)
	}
	return refs
}

func (x *change) deleteTopic(t *metadata.Topic, version int16) error {
	if protocol.IsInternalTopic(t.Name) {
		return protocol.Errorf(kerr.InvalidRequest, "Topic '%s' is internal, and cannot be deleted.", t.Name)
	}
	if isTrue(t.Config["deletion.protection"]) {
		return deletionRefused(version, "Topic '"+t.Name+"' has deletion.protection=true. Remove that setting first.")
	}
	x.emit(metadata.Record{RemoveTopic: new(t.ID)})
	return nil
}

// DeletionDisabled is the answer, at a version of DeleteTopics, of a node with delete.topic.enable=false.
func DeletionDisabled(version int16) error {
	return deletionRefused(version, "Topics cannot be deleted while delete.topic.enable is false.")
}

// deletionRefused gives clients that predate TOPIC_DELETION_DISABLED a code that they know.
func deletionRefused(version int16, message string) error {
	if version < 3 {
		return protocol.Errorf(kerr.InvalidRequest, "%s", message)
	}
	return protocol.Errorf(kerr.TopicDeletionDisabled, "%s", message)
}
