package group

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"iter"
	"regexp"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Topic is what assigning needs to know of one.
type Topic struct {
	ID         protocol.UUID
	Name       string
	Partitions int32
}

// Cluster is the metadata as it is now. Each change of a topic must be followed by TopicsChanged.
type Cluster interface {
	Topic(name string) (Topic, bool)
	TopicByID(id protocol.UUID) (Topic, bool)
	Topics() iter.Seq[Topic]
	Timing(groupID string) Timing
}

// subscription is the topics that some members ask for.
type subscription struct {
	key     string
	names   []string       // sorted
	pattern *regexp.Regexp // nil for none
	members int

	// The rest is a cache of what the cluster has.
	counts map[protocol.UUID]int32 // the partitions of each topic; nil while out of date
	hash   int64
}

// compilePattern takes RE2's syntax, as Kafka does.
func compilePattern(regex string) (*regexp.Regexp, error) {
	pattern, err := regexp.Compile(regex)
	if err == nil {
		pattern.Longest() // so that a match of the whole name is found if there is one
	}
	return pattern, err
}

// subscribe is for Replay alone.
func (c *consumer) subscribe(p profile) (*subscription, error) {
	key := fmt.Sprintf("%q%q", p.regex, p.topics)
	sub := c.subscriptions[key]
	if sub == nil {
		sub = &subscription{key: key, names: p.topics}
		if p.regex != "" {
			var err error
			if sub.pattern, err = compilePattern(p.regex); err != nil {
				return nil, err
			}
		}
		c.subscriptions[key] = sub
	}
	sub.members++
	return sub, nil
}

func (c *consumer) unsubscribe(sub *subscription) {
	if sub.members--; sub.members == 0 {
		delete(c.subscriptions, sub.key)
	}
}

func (sub *subscription) covers(topic string) bool {
	if _, isNamed := slices.BinarySearch(sub.names, topic); isNamed || sub.pattern == nil {
		return isNamed
	}
	match := sub.pattern.FindStringIndex(topic)
	return match != nil && match[1]-match[0] == len(topic)
}

// resolve returns the number of partitions of each subscribed topic that exists.
func (sub *subscription) resolve(cluster Cluster) map[protocol.UUID]int32 {
	if sub.counts != nil {
		return sub.counts
	}
	sub.counts, sub.hash = map[protocol.UUID]int32{}, 0
	add := func(t Topic) {
		hash := fnv.New64a()
		_, _ = hash.Write(binary.BigEndian.AppendUint32(t.ID[:], uint32(t.Partitions))) // a hash does not fail
		sum := hash.Sum64()
		sub.counts[t.ID] = t.Partitions
		sub.hash += int64((sum ^ sum>>32) * sum) // mixed, since the sums of like inputs could cancel out
	}
	if sub.pattern != nil {
		for t := range cluster.Topics() {
			if sub.covers(t.Name) {
				add(t)
			}
		}
		return sub.counts
	}
	for _, name := range sub.names {
		if t, ok := cluster.Topic(name); ok {
			add(t)
		}
	}
	return sub.counts
}

func (c *consumer) hashTopics() (hash int64) {
	for _, sub := range c.subscriptions {
		sub.resolve(c.machine.cluster)
		hash += sub.hash
	}
	return hash
}

// noteTopics starts a new epoch if the subscribed topics are not those of this one.
func (c *consumer) noteTopics(s *step) {
	if c.hashTopics() != c.topicsHash {
		c.advance(s)
		s.Cut()
	}
}

// TopicsChanged has the consumer groups follow the topics of these names, which were created, grown or deleted.
func (m *Machine) TopicsChanged(s *step, names []string) {
	affected := map[string]*consumer{}
	for id, g := range m.groups {
		if g.consumer == nil {
			continue
		}
		for _, sub := range g.consumer.subscriptions {
			if slices.ContainsFunc(names, sub.covers) {
				sub.counts, affected[id] = nil, g.consumer
			}
		}
	}
	for _, id := range sortedKeys(affected) {
		affected[id].noteTopics(s)
	}
}

func (c *consumer) isSubscribed(topic string) bool {
	for _, sub := range c.subscriptions {
		if sub.covers(topic) {
			return true
		}
	}
	return false
}
