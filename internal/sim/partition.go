package sim

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	dataTopic     = "t"
	maxPartitions = 4
)

// partition is one partition as the simulation sees it, from above.
type partition struct {
	protocol.TopicPartition
	slot      int                 // in world.partitions, and in what brokers keep by partition
	described *metadata.Partition // by the quorum's last entry
	// hasChanged says that an invariant may have broken since the last check.
	hasChanged bool
	ledger
}

// in returns nil if the image is from before the partition.
func (p *partition) in(image *metadata.Image) *metadata.Partition {
	if topic := image.Topic(p.Topic); topic != nil {
		return topic.Partition(p.Partition)
	}
	return nil
}

func (w *world) createTopics() {
	if w.plan.dataPartitions > 0 {
		decision, resp := w.quorum.active.CreateTopics(w.quorum.image, &kmsg.CreateTopicsRequest{
			Topics: []kmsg.CreateTopicsRequestTopic{{Topic: dataTopic, NumPartitions: w.plan.dataPartitions, ReplicationFactor: factor}},
		})
		w.must(kerr.ErrorForCode(resp.Topics[0].ErrorCode))
		w.commit(decision)
	}
	for index := range w.plan.dataPartitions {
		w.data = append(w.data, w.addPartition(dataTopic, index))
	}
	if w.plan.transactional > 0 {
		w.transactions = w.createInternalTopic(protocol.TransactionTopic)
	}
	if w.plan.members > 0 {
		w.offsets = w.createInternalTopic(protocol.OffsetsTopic)
	}
}

func (w *world) createInternalTopic(name string) *partition {
	decision, err := w.quorum.active.EnsureInternalTopic(w.quorum.image, controller.InternalTopic{Name: name, Partitions: 1, Factor: factor})
	w.must(err)
	w.commit(decision)
	return w.addPartition(name, 0)
}

func (w *world) addPartition(topic string, index int32) *partition {
	p := &partition{TopicPartition: protocol.TopicPartition{Topic: topic, Partition: index}, slot: len(w.partitions), ledger: newLedger()}
	p.described, w.partitions = p.in(w.quorum.image), append(w.partitions, p)
	return p
}

func (w *world) partitionNamed(name protocol.TopicPartition) *partition {
	for _, p := range w.partitions {
		if p.TopicPartition == name {
			return p
		}
	}
	return nil
}

// leaderOf returns the replica that leads in the partition's latest epoch, if it knows that yet.
func (w *world) leaderOf(p *partition) *replica {
	if id := p.described.Leader; id != metadata.NoLeader && w.brokers[id-1].running != nil {
		if r := w.brokers[id-1].running.replicas[p.slot]; r != nil && r.leader != nil && r.leader.Epoch() == p.described.LeaderEpoch {
			return r
		}
	}
	return nil
}
