package metadata

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Draft is an image being changed. It copies each shared part the first time that it writes to it, and marks
// the copy as its own. It has one user, and reads see its writes at once.
type Draft struct{ *Image }

// Edit starts a draft of the next image. m stays as it is.
func (m *Image) Edit() *Draft {
	next := *m
	return &Draft{&next}
}

// Finish ends the draft and returns its image, as of the entry at index.
func (d *Draft) Finish(index uint64) *Image {
	image := d.Image
	image.index = index
	d.Image = nil // parts that outlive the image still point at their owner
	return image
}

// Apply returns the image after the entry at index. The records must not be modified afterwards.
func (m *Image) Apply(index uint64, records []Record) (*Image, error) {
	d := m.Edit()
	for i, r := range records {
		if err := d.Add(r); err != nil {
			return nil, fmt.Errorf("metadata entry %d, record %d: %w", index, i, err)
		}
	}
	return d.Finish(index), nil
}

// Add applies one record.
func (d *Draft) Add(r Record) error {
	switch {
	case r.Cluster != nil:
		d.cluster = *r.Cluster
	case r.Features != nil:
		if version := r.Features.Levels[VersionFeature]; version > LatestVersion {
			return fmt.Errorf("the cluster is at metadata version %d, and this release reads up to %d: upgrade it", version, LatestVersion)
		}
		d.features, d.featuresEpoch = r.Features.Levels, r.Features.Epoch
	case r.Broker != nil:
		d.removeBroker(r.Broker.ID)
		i, _ := d.findBroker(r.Broker.ID)
		d.brokers = slices.Insert(d.brokers, i, r.Broker)
	case r.RemoveBroker != nil:
		d.removeBroker(*r.RemoveBroker)
	case r.Config != nil:
		d.configs = withConfig(d.configs, r.Config.Broker, r.Config.Values)
	case r.GroupConfig != nil:
		d.groupConfigs = withConfig(d.groupConfigs, r.GroupConfig.Group, r.GroupConfig.Values)
	case r.User != nil:
		d.setUser(*r.User)
	case r.ACL != nil:
		d.acls = d.acls.writable(d, aclLess)
		d.acls.tree.ReplaceOrInsert(*r.ACL)
	case r.RemoveACL != nil:
		d.acls = d.acls.writable(d, aclLess)
		d.acls.tree.Delete(*r.RemoveACL)
	case r.Quota != nil:
		d.setQuota(*r.Quota)
	case r.Link != nil:
		d.setLink(r.Link.Name, r.Link)
	case r.RemoveLink != nil:
		d.setLink(*r.RemoveLink, nil)
	case r.Topic != nil:
		return d.setTopic(*r.Topic)
	case r.RemoveTopic != nil:
		return d.removeTopic(*r.RemoveTopic)
	case r.Partition != nil:
		return d.setPartition(r.Partition)
	case r.Receipt == nil:
		return errors.New("the record is empty")
	}
	return nil
}

// removeBroker always leaves the draft with a list of its own.
func (d *Draft) removeBroker(id int32) {
	d.brokers = slices.DeleteFunc(slices.Clone(d.brokers), func(b *Broker) bool { return b.ID == id })
}

// withConfig returns a copy of old in which key has these settings.
func withConfig[K comparable](old map[K]map[string]string, key K, values map[string]string) map[K]map[string]string {
	configs := make(map[K]map[string]string, len(old)+1)
	maps.Copy(configs, old)
	if configs[key] = values; len(values) == 0 {
		delete(configs, key)
	}
	return configs
}

func (d *Draft) setTopic(t Topic) error {
	t.owner, t.partitions = d, vector[Partition]{}
	found, exists := d.topicIndex.byID.Get(idSlot{id: t.ID})
	named := d.Topic(t.Name)
	if named != nil && named.ID != t.ID || named == nil && exists && t.Salvage == nil { // only salvage renames a topic
		return fmt.Errorf("topic %q and id %s do not belong together", t.Name, t.ID)
	}
	if exists {
		t.partitions = d.topics.get(found.slot).partitions
	}
	if named == nil {
		d.topicIndex = d.topicIndex.writable(d)
		if exists {
			d.topicIndex.remove(d.topics.get(found.slot), found.slot) // its slot is the next to be given out
		}
		found.slot = d.topicIndex.add(&t, d.topics.length)
	}
	d.topics.set(d, found.slot, &t)
	return nil
}

func (d *Draft) removeTopic(id protocol.UUID) error {
	found, ok := d.topicIndex.byID.Get(idSlot{id: id})
	if !ok {
		return fmt.Errorf("topic %s does not exist", id)
	}
	t := d.topics.get(found.slot)
	for _, p := range t.Partitions() {
		d.count(p, -1)
	}
	d.topicIndex = d.topicIndex.writable(d)
	d.topicIndex.remove(t, found.slot)
	d.topics.set(d, found.slot, nil)
	return nil
}

func (d *Draft) setPartition(r *PartitionRecord) error {
	found, ok := d.topicIndex.byID.Get(idSlot{id: r.TopicID})
	if !ok {
		return fmt.Errorf("topic %s does not exist", r.TopicID)
	}
	t, p := d.topics.get(found.slot), r.State
	if r.Index < 0 || r.Index > t.NumPartitions() {
		return fmt.Errorf("topic %q has %d partitions, so %d cannot be set", t.Name, t.NumPartitions(), r.Index)
	}
	if p == nil || len(p.Replicas) == 0 || len(p.Dirs) != len(p.Replicas) {
		return fmt.Errorf("partition %d of %q lacks replicas, or a directory for each", r.Index, t.Name)
	}
	if t.owner != d {
		copied := *t
		t, copied.owner = &copied, d
		d.topics.set(d, found.slot, t)
	}
	switch old := t.Partition(r.Index); {
	case old == nil:
		d.count(p, +1)
	case !slices.Equal(old.Replicas, p.Replicas) || !slices.Equal(old.Dirs, p.Dirs):
		d.count(old, -1)
		d.count(p, +1)
	}
	t.partitions.set(d, int(r.Index), p)
	return nil
}

// count adds a partition's replicas to the load, or with sign -1 takes them off.
func (d *Draft) count(p *Partition, sign int) {
	if shared := d.load; shared.owner != d {
		d.load = load{brokers: map[int32]Load{}, dirs: map[protocol.UUID]int{}, owner: d}
		maps.Copy(d.load.brokers, shared.brokers)
		maps.Copy(d.load.dirs, shared.dirs)
	}
	for i, id := range p.Replicas {
		l := d.load.brokers[id]
		l.Replicas += sign
		if i == 0 {
			l.Preferred += sign
		}
		d.load.brokers[id] = l
		if d.load.dirs[p.Dirs[i]] += sign; d.load.dirs[p.Dirs[i]] == 0 {
			delete(d.load.dirs, p.Dirs[i])
		}
	}
}
