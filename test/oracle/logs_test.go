package oracle

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
)

func recordDeletion(topic string, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}}
}

func TestDeleteRecords(t *testing.T) {
	single.eachVersion(t, kmsg.DeleteRecords, func(s *side, _ int16) {
		name := s.create(rig.Topic{Name: "t"}).name
		s.check("of an empty log", recordDeletion(name, 0, 0))
		s.conn().Write(name, 0, "a", "b", "c")
		s.conn().Write(name, 0, "d")
		for _, offset := range []int64{-2, 5, 2, 1, -1} {
			s.check(fmt.Sprint("below ", offset), recordDeletion(name, 0, offset))
			s.note("then the earliest offset", s.conn().ListOffset(name, 0, -2))
			answer := s.conn().Fetch(rig.FetchRequest(name, 2))
			s.note("and a fetch from 2", []any{answer.ErrorCode, answer.LogStartOffset, rig.Values(s.t, answer.RecordBatches)})
		}
		s.check("an unknown partition", recordDeletion(name, 1, 0))
		s.check("an unknown topic", recordDeletion(missing.name, 0, 0))
		for i, policy := range []string{"compact", "compact,delete", ""} {
			other := s.create(rig.Topic{Name: fmt.Sprint("policy", i), Config: map[string]string{"cleanup.policy": policy}})
			s.check("with the policy "+policy, recordDeletion(other.name, 0, 0))
		}
		s.conn().Coordinator(0, "any")
		s.check("an internal topic", recordDeletion(protocol.OffsetsTopic, 0, 0))
	})
	triple.compare(t, func(s *side) {
		name := s.create(rig.Topic{Name: "replicated", Replicas: [][]int32{{1, 2, 3}}}).name
		s.conn().Write(name, 0, "a", "b")
		s.via(2).check("on a follower", recordDeletion(name, 0, 1))
		s.via(1).check("on the leader", recordDeletion(name, 0, 1))
	})
}

func TestAlterReplicaLogDirs(t *testing.T) {
	single.eachVersion(t, kmsg.AlterReplicaLogDirs, func(s *side, _ int16) {
		name, home := s.create(rig.Topic{Name: "t"}).name, s.cluster.Node(1).DataDir()
		move := func(topic string, partition int32, dir string) *kmsg.AlterReplicaLogDirsRequest {
			return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
				{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{partition}}}},
			}}
		}
		s.check("to where it is", move(name, 0, home))
		s.check("to an unknown directory", move(name, 0, home+"-not"))
		s.check("an unknown partition", move(name, 1, home))
		s.check("an unknown topic", move(missing.name, 0, home))
	})
}

// The records that are left, not the batches around them, which depend on where segments end.
func TestCompaction(t *testing.T) {
	single.compare(t, func(s *side) {
		name := s.create(rig.Topic{Name: "t", Config: map[string]string{
			"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0",
		}}).name
		nowMs := time.Now().UnixMilli()
		for i, records := range [][]batch.Record{
			{{Key: []byte("a"), Value: []byte("1")}, {Key: []byte("b"), Value: []byte("1")}, {Key: []byte("c"), Value: []byte{}}},
			{{Key: []byte("a"), Value: []byte("2")}, {Key: []byte("b")}},
			{{Key: []byte("c"), Value: []byte("in the active segment")}},
		} {
			for j := range records {
				records[j].Timestamp = nowMs + int64(i/2)*60_000 + int64(j)
			}
			built, _ := batch.Build(nil, batch.NoProducer, batch.Gzip, records)
			rig.ExpectCode(s.t, s.conn().Produce(rig.ProduceRequest(name, 0, -1, built)).ErrorCode, nil)
		}
		var left []string
		rig.Eventually(s.t, func() error {
			left = nil
			for rest := batch.Batch(s.conn().Fetch(rig.FetchRequest(name, 0)).RecordBatches); len(rest) > 0; rest = rest[rest.Size():] {
				_ = rest[:rest.Size()].Records(func(r *batch.Record) error {
					left = append(left, fmt.Sprint(r.Offset, r.Timestamp-nowMs, string(r.Key), r.Value == nil, string(r.Value), rest.Codec(), rest.DeleteHorizon() > nowMs))
					return nil
				})
			}
			if len(left) > 3 {
				return fmt.Errorf("not yet cleaned: %v", left)
			}
			return nil
		})
		s.note("the first segment", left)
		s.note("the earliest offset", s.conn().ListOffset(name, 0, -2))
	})
}
