package metadata

import (
	"maps"
	"slices"
	"strings"
)

// Snapshot returns the encoded records that build the image from Empty.
func (m *Image) Snapshot() []byte { return m.Since(Empty()) }

// Since returns the encoded records with which before.Advance gives this image. Their size follows the topics that
// differ, and all else that the image holds.
func (m *Image) Since(before *Image) []byte {
	records := []Record{{Features: &Features{Levels: m.features, Epoch: m.featuresEpoch}}, {Cluster: &m.cluster}}
	for _, b := range m.brokers {
		records = append(records, Record{Broker: b})
	}
	for _, id := range slices.Sorted(maps.Keys(m.configs)) {
		if id != AllBrokers {
			records = append(records, Record{Config: &BrokerConfig{Broker: id, Values: m.configs[id]}})
		}
	}
	if m.standbyLink != nil {
		records = append(records, Record{Link: m.standbyLink})
	}
	records = append(records, m.Shared()...)
	changes := Diff(before, m).Topics
	if before.NumTopics() == 0 { // so that equal images have equal snapshots, whatever their slots
		slices.SortFunc(changes, func(a, b TopicChange) int { return strings.Compare(a.After.Name, b.After.Name) })
	}
	for _, change := range changes {
		if change.After == nil {
			records = append(records, Record{RemoveTopic: &change.Before.ID})
			continue
		}
		records = append(records, Record{Topic: change.After})
		for _, i := range change.Partitions {
			records = append(records, Record{Partition: &PartitionRecord{TopicID: change.After.ID, Index: i, State: change.After.Partition(i)}})
		}
	}
	return Encode(records)
}

// Advance returns the image at index, given what its Since returned for this one.
func (m *Image) Advance(index uint64, since []byte) (*Image, error) {
	return (&Image{topics: m.topics, topicIndex: m.topicIndex, load: m.load}).Replay(index, since)
}

// Shared returns the records of all that a standby takes from its primary, but for the topics.
func (m *Image) Shared() (records []Record) {
	if values := m.ClusterConfig(); len(values) > 0 {
		records = append(records, Record{Config: &BrokerConfig{Broker: AllBrokers, Values: values}})
	}
	for _, id := range m.ConfiguredGroups() {
		records = append(records, Record{GroupConfig: &GroupConfig{Group: id, Values: m.groupConfigs[id]}})
	}
	for _, link := range m.Links() {
		if link.Pair == nil {
			records = append(records, Record{Link: link})
		}
	}
	for user := range m.Users() {
		records = append(records, Record{User: &user})
	}
	for acl := range m.ACLs() {
		records = append(records, Record{ACL: &acl})
	}
	for quota := range m.Quotas() {
		records = append(records, Record{Quota: &quota})
	}
	return records
}

// Undo returns the record that removes what one of those from Shared sets, and for any other an empty one.
func (r Record) Undo() Record {
	switch {
	case r.Config != nil && r.Config.Broker == AllBrokers:
		return Record{Config: &BrokerConfig{Broker: AllBrokers}}
	case r.GroupConfig != nil:
		return Record{GroupConfig: &GroupConfig{Group: r.GroupConfig.Group}}
	case r.Link != nil && r.Link.Pair == nil:
		return Record{RemoveLink: &r.Link.Name}
	case r.User != nil:
		return Record{User: &User{Name: r.User.Name}}
	case r.ACL != nil:
		return Record{RemoveACL: r.ACL}
	case r.Quota != nil:
		return Record{Quota: &Quota{Entity: r.Quota.Entity}}
	}
	return Record{}
}

// Without returns those of records that are not among others.
func Without(records, others []Record) []Record {
	isOther := make(map[string]bool, len(others))
	for _, r := range others {
		isOther[string(Encode([]Record{r}))] = true
	}
	return slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return isOther[string(Encode([]Record{r}))] })
}
