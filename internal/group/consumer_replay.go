package group

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/coordinator"
)

// replayConsumer applies a record of a consumer group. Compaction may have left a group's records in any order, so
// a group, or a member, is there from its first record until the last of them is deleted.
func (m *Machine) replayConsumer(record coordinator.Record) error {
	key := kbin.Reader{Src: record.Key}
	kind, groupID, memberID := key.Int16(), key.UnsafeString(), ""
	if kind != epochKey && kind != targetEpochKey {
		memberID = key.String()
	}
	if err := key.Complete(); err != nil {
		return fmt.Errorf("the key of a consumer group is damaged: %w", err)
	}
	if record.Value == nil {
		if c := m.consumerGroup(groupID); c != nil {
			c.forget(kind, memberID)
			if c.epoch == 0 && c.targetEpoch == 0 && len(c.members) == 0 && len(c.targets) == 0 {
				m.forgetMembers(groupID)
			}
		}
		return nil
	}
	g := m.ensureGroup(groupID)
	if g.consumer == nil { // a load that compaction overtakes may have missed the classic group's tombstone
		g.classic, g.consumer = newClassic(g.id, &m.settings), newConsumer(g.id, m)
	}
	if err := checkValue(g.consumer.load(kind, memberID, record.Value), record.Value, consumerVersion); err != nil {
		return fmt.Errorf("consumer group %q: %w", groupID, err)
	}
	return nil
}

func (c *consumer) load(kind int16, memberID string, value []byte) error {
	r := &valueReader{kbin.Reader{Src: value}}
	r.Int16()
	switch kind {
	case epochKey:
		c.epoch, c.topicsHash = r.epoch()
	case targetEpochKey:
		c.targetEpoch, c.targetMs = r.epoch()
	case targetKey:
		c.targets[memberID] = r.partitions(nil, 0)
		r.tags(nil)
	case holdingKey:
		m := c.ensureMember(memberID)
		c.replaceHolding(m, r.holding())
		m.hasHolding = true
	case profileKey:
		p := r.profile()
		sub, err := c.subscribe(p)
		if err != nil {
			return err
		}
		p.topics = sub.names
		c.replaceProfile(c.ensureMember(memberID), p, sub)
	}
	return r.Complete()
}

func (c *consumer) forget(kind int16, memberID string) {
	m := c.members[memberID]
	switch {
	case kind == epochKey:
		c.epoch, c.topicsHash = 0, 0
	case kind == targetEpochKey:
		c.targetEpoch, c.targetMs = 0, 0
	case kind == targetKey:
		delete(c.targets, memberID)
	case m == nil:
	case kind == holdingKey:
		c.replaceHolding(m, holding{})
		m.hasHolding = false
	case kind == profileKey:
		c.replaceProfile(m, profile{}, nil)
	}
	if m != nil && !m.hasHolding && m.subscription == nil {
		delete(c.members, memberID)
	}
}

func (c *consumer) ensureMember(id string) *consumerMember {
	if c.members[id] == nil {
		c.members[id] = &consumerMember{id: id}
	}
	return c.members[id]
}

// replaceHolding and replaceProfile take back only what is still the member's. Where compaction has removed the
// record by which it gave something up, the next owner's record comes first.
func (c *consumer) replaceHolding(m *consumerMember, h holding) {
	for p := range m.since {
		if c.owners[p] == m {
			delete(c.owners, p)
		}
	}
	m.holding = h
	for p := range h.since {
		c.owners[p] = m
	}
}

func (c *consumer) replaceProfile(m *consumerMember, p profile, sub *subscription) {
	if c.findInstance(m.profile.instanceID) == m {
		delete(c.byInstance, *m.profile.instanceID)
	}
	if m.subscription != nil {
		c.unsubscribe(m.subscription)
	}
	m.profile, m.subscription = p, sub
	if p.instanceID != nil {
		c.byInstance[*p.instanceID] = m
	}
}

// valueReader reads the parts of a consumer group's values, and keeps none of their bytes.
type valueReader struct{ kbin.Reader }

// tags ends a structure. It passes the tagged field number 0, if there is one, to read, unless that is nil.
func (r *valueReader) tags(read func(field *valueReader)) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		number, field := r.Uvarint(), valueReader{kbin.Reader{Src: r.Span(int(r.Uvarint()))}}
		if number == 0 && read != nil {
			if read(&field); !field.Ok() {
				r.Reader = field.Reader // its failure is the whole value's
			}
		}
	}
}

func (r *valueReader) milliseconds() time.Duration {
	return time.Duration(r.Int32()) * time.Millisecond
}

func (r *valueReader) epoch() (epoch int32, tagged int64) {
	epoch = r.Int32()
	r.tags(func(field *valueReader) { tagged = field.Int64() })
	return epoch, tagged
}

func (r *valueReader) profile() profile {
	p := profile{instanceID: r.CompactNullableString(), rack: r.CompactNullableString(), clientID: r.CompactString(), clientHost: r.CompactString()}
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		p.topics = append(p.topics, r.CompactString())
	}
	slices.Sort(p.topics)
	if regex := r.CompactNullableString(); regex != nil {
		p.regex = *regex
	}
	p.rebalanceTimeout, p.assignor = r.milliseconds(), r.CompactNullableString()
	r.tags(func(field *valueReader) {
		if isNull := field.Int8() <= 0; isNull {
			return
		}
		p.classic = &classicProfile{sessionTimeout: field.milliseconds()}
		for n := field.CompactArrayLen(); n > 0 && field.Ok(); n-- {
			p.classic.protocols = append(p.classic.protocols, Protocol{field.CompactString(), bytes.Clone(field.CompactBytes())})
			field.tags(nil)
		}
	})
	return p
}

func (r *valueReader) holding() holding {
	h := holding{epoch: r.Int32(), previousEpoch: r.Int32(), progress: progress(r.Int8()), since: map[partition]int32{}}
	h.assigned, h.revoked = r.partitions(h.since, h.epoch), r.partitions(h.since, h.epoch)
	r.tags(nil)
	return h
}

// partitions adds the epoch of each to since, unless that is nil. It is memberEpoch where the record has none.
func (r *valueReader) partitions(since map[partition]int32, memberEpoch int32) partitions {
	var all []partition
	for topics := r.CompactArrayLen(); topics > 0 && r.Ok(); topics-- {
		id, start := r.Uuid(), len(all)
		for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
			all = append(all, partition{id, r.Int32()})
		}
		if since == nil {
			r.tags(nil)
			continue
		}
		for _, p := range all[start:] {
			since[p] = memberEpoch
		}
		r.tags(func(field *valueReader) {
			if int(field.CompactArrayLen()) == len(all)-start {
				for _, p := range all[start:] {
					since[p] = field.Int32()
				}
			}
		})
	}
	return newPartitions(all)
}
