package group

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// The scenarios write partitions as t0,t1: a topic's name of one letter, and an index of one digit.

func (s *scenario) parsePartitions(text string) (all partitions) {
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		all = append(all, partition{s.cluster.topics[word[:1]].ID, int32(word[1] - '0')})
	}
	return newPartitions(all)
}

func (s *scenario) format(ps partitions) string {
	var words []string
	for _, p := range ps {
		topic, ok := s.cluster.TopicByID(p.topicID)
		if !ok {
			topic.Name = "?"
		}
		words = append(words, fmt.Sprint(topic.Name, p.index))
	}
	return "[" + strings.Join(words, ",") + "]"
}

// setTopic makes or grows a topic, or with no partitions deletes it.
func (s *scenario) setTopic(name string, args arguments) {
	s.cluster.topics[name] = Topic{ID: args.topicID(), Name: name, Partitions: int32(args.number("partitions", 0))}
	if args.number("partitions", 0) == 0 {
		delete(s.cluster.topics, name)
	}
	if args["unheard"] == "" {
		s.run(func(m *Machine, st *step) { m.TopicsChanged(st, []string{name}) })
	}
}

func (s *scenario) configure(args arguments) {
	policy := args.text("policy", "upgrade,downgrade")
	s.settings.Consumer.CanUpgrade, s.settings.Consumer.CanDowngrade = strings.Contains(policy, "upgrade"), strings.Contains(policy, "downgrade")
	s.settings.Consumer.MaxSize = args.number("max-size", 100)
	s.cluster.timing.AssignmentInterval = args.duration("assignment-interval", "0s")
	s.failOver()
}

// beat sends a heartbeat of the consumer protocol, as the member with the client's name. A client with no epoch joins.
func (s *scenario) beat(m *Machine, st *step, name string, args arguments) {
	c := s.clients[name]
	c.MemberID = name
	req := &HeartbeatRequest{Group: "g", Identity: c.Identity, Epoch: int32(args.number("epoch", int(max(c.generation, 0)))), ClientID: name}
	if req.Epoch == joinEpoch {
		req.RebalanceTimeout, req.Topics, req.Owned = new(30*time.Second), []string{"t"}, []TopicPartitions{}
	}
	if topics, ok := args["topics"]; ok {
		req.Topics = append([]string{}, strings.FieldsFunc(topics, func(r rune) bool { return r == ',' })...)
	}
	if owned, ok := args["owns"]; ok {
		req.Owned = s.parsePartitions(owned).topics()
	}
	req.Regex, req.Assignor = args.optional("regex"), args.optional("assignor")
	result, err := m.ConsumerHeartbeat(st, req)
	text := outcome(err)
	if err == nil {
		if text = fmt.Sprint("epoch ", result.Epoch); result.Assignment != nil {
			text += ", assigned " + s.format(flatten(result.Assignment))
		}
		if args["show"] == "interval" {
			text += fmt.Sprint(", next in ", result.Interval)
		}
		if args["reply"] != "lost" {
			c.generation = result.Epoch
		}
	}
	s.say(st, text)
}

func (a arguments) optional(key string) *string {
	if value, ok := a[key]; ok {
		return &value
	}
	return nil
}

func (s *scenario) describeConsumers(d ConsumerDescription) string {
	text := fmt.Sprintf("%s at epoch %d", d.State, d.Epoch)
	for _, m := range d.Members {
		if text += fmt.Sprintf(", %s has %s", m.MemberID, s.format(flatten(m.Assigned))); m.IsClassic {
			text += " (classic)"
		}
	}
	return text
}

// cooperativeMetadata is what a classic consumer of "t" that owns these partitions joins with.
func (s *scenario) cooperativeMetadata(owned partitions) []byte {
	asked := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{"t"}}
	for _, t := range owned.named(s.cluster) {
		asked.OwnedPartitions = append(asked.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: t.Name, Partitions: t.Indexes})
	}
	return asked.AppendTo(nil)
}

func (s *scenario) encodeAssignment(assigned partitions) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	for _, t := range assigned.named(s.cluster) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Name, Partitions: t.Indexes})
	}
	return assignment.AppendTo(nil)
}

// printConsumerRecord prints the records that clients can be told of, and reports whether it is a consumer group's.
func (s *scenario) printConsumerRecord(record coordinator.Record) bool {
	key, value := kbin.Reader{Src: record.Key}, valueReader{kbin.Reader{Src: record.Value}}
	kind, _, memberID, _ := key.Int16(), key.String(), key.String(), value.Int16()
	switch {
	case kind == holdingKey && record.Value == nil:
		s.print("log: remove %s", memberID)
	case kind == holdingKey:
		if h := value.holding(); len(h.revoked) > 0 {
			s.print("log: %s at %d has %s, revokes %s", memberID, h.epoch, s.format(h.assigned), s.format(h.revoked))
		} else if h.epoch != joinEpoch {
			s.print("log: %s at %d has %s", memberID, h.epoch, s.format(h.assigned))
		}
	case kind == epochKey && record.Value == nil:
		s.print("log: delete consumer group")
	}
	return kind >= epochKey
}

func (a arguments) partition() protocol.TopicPartition {
	return protocol.TopicPartition{Topic: a.text("topic", "t"), Partition: int32(a.number("partition", 0))}
}
