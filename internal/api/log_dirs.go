package api

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

func (c *conn) alterReplicaLogDirs(req *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	return answerMoves(req, c.move)
}

func answerMoves(req *kmsg.AlterReplicaLogDirsRequest, move func(topic string, index int32, path string) error) *kmsg.AlterReplicaLogDirsResponse {
	resp := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		for _, topic := range dir.Topics {
			answers := kmsg.AlterReplicaLogDirsResponseTopic{Topic: topic.Topic}
			for _, index := range topic.Partitions {
				answers.Partitions = append(answers.Partitions,
					kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: protocol.Code(move(topic.Topic, index, dir.Dir))})
			}
			resp.Topics = append(resp.Topics, answers)
		}
	}
	return resp
}

func (c *conn) move(topic string, index int32, path string) error {
	i := slices.IndexFunc(c.DataDirs, func(d *logdirs.Dir) bool { return d.Path() == filepath.Clean(path) })
	if i < 0 {
		return kerr.LogDirNotFound
	}
	if err := c.DataDirs[i].Err(); err != nil {
		return err
	}
	p, err := c.Replicas.Find(c.image().Topic(topic), index)
	if errors.Is(err, kerr.NotLeaderForPartition) {
		return kerr.ReplicaNotAvailable // upon which the tools try again, as a reassignment may be about to make it
	} else if err != nil {
		return err
	}
	c.Upkeep.Move(p.ID(), c.DataDirs[i])
	return nil
}

func (c *conn) describeLogDirs(req *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	// Moves first: one that ends in between must not look as if it had been called off.
	moves := map[protocol.PartitionID]kmsg.DescribeLogDirsResponseDirTopicPartition{}
	targets := map[protocol.PartitionID]*logdirs.Dir{}
	for _, m := range c.Upkeep.Moves() {
		moves[m.ID] = kmsg.DescribeLogDirsResponseDirTopicPartition{Size: m.SizeBytes.Load(), OffsetLag: -m.EndOffset.Load(), IsFuture: true}
		targets[m.ID] = m.Target
	}
	partitions := slices.Compact(slices.SortedFunc(slices.Values(c.heldOf(req.Topics)), func(a, b *replica.Partition) int {
		return cmp.Or(cmp.Compare(a.Name().Topic, b.Name().Topic), cmp.Compare(a.Name().Partition, b.Name().Partition))
	}))
	c.Describing(len(partitions))
	resp := kmsg.NewPtrDescribeLogDirsResponse()
	for _, dir := range c.DataDirs {
		described := kmsg.NewDescribeLogDirsResponseDir()
		described.Dir = dir.Path()
		totalBytes, freeBytes, err := dir.Space()
		if dir.Err() != nil || err != nil {
			described.ErrorCode = kerr.KafkaStorageError.Code
			resp.Dirs = append(resp.Dirs, described)
			continue
		}
		described.TotalBytes, described.UsableBytes = totalBytes, freeBytes
		for _, p := range partitions {
			entry := kmsg.DescribeLogDirsResponseDirTopicPartition{Size: p.Log().SizeBytes()}
			if p.Dir() != dir.ID() {
				if targets[p.ID()] != dir {
					continue
				}
				entry = moves[p.ID()]
				entry.OffsetLag = max(0, entry.OffsetLag+p.Log().EndOffset())
			}
			if n := len(described.Topics); n == 0 || described.Topics[n-1].Topic != p.Name().Topic {
				described.Topics = append(described.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: p.Name().Topic})
			}
			entry.Partition = p.Name().Partition
			last := &described.Topics[len(described.Topics)-1]
			last.Partitions = append(last.Partitions, entry)
		}
		resp.Dirs = append(resp.Dirs, described)
	}
	return resp
}

// heldOf returns this broker's replicas of the given partitions, or all its replicas for nil.
func (c *conn) heldOf(topics []kmsg.DescribeLogDirsRequestTopic) (held []*replica.Partition) {
	if topics == nil {
		return slices.Collect(c.Replicas.All())
	}
	for _, topic := range topics {
		for _, index := range topic.Partitions {
			if p, err := c.Replicas.Find(c.image().Topic(topic.Topic), index); err == nil {
				held = append(held, p)
			}
		}
	}
	return held
}
