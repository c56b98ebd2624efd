//go:build linux

package faults

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/test/faults/history"
)

func (w *worker) groupOptions(group string, isClassic bool) []kgo.Opt {
	options := []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(plainTopic.Name)}
	if !isClassic {
		return append(options, kgo.ServerSideBalancer())
	}
	if w.seed/2%2 == 0 {
		return append(options, kgo.Balancers(kgo.RangeBalancer())) // eager, where the default is cooperative
	}
	return options
}

func (w *worker) consumeClassic() { w.consume("classic", true) }

func (w *worker) consumeModern() { w.consume("consumer", false) }

// identity is a member as it was just before it left.
type identity struct {
	id         string
	generation int32
	partitions []int32
}

// member is one session of a group's consumer.
type member struct {
	*worker
	group string

	mu   sync.Mutex
	held map[int32]*holding
}

// holding is a partition from its assignment on. The tenure lasts until the start of the latest commit that succeeded,
// since a member that has been removed does not know at once.
type holding struct {
	history.Tenure
	run  string
	next kgo.EpochOffset // zero until a record has been read
}

// consume reads plain at least once, and leaves after some seconds.
func (w *worker) consume(group string, isClassic bool) {
	m := &member{worker: w, group: group, held: map[int32]*holding{}}
	consumer := w.connect(append(w.groupOptions(group, isClassic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(m.assigned), kgo.OnPartitionsRevoked(m.revoked), kgo.OnPartitionsLost(m.lost))...)
	for end := time.Now().Add(time.Duration(2+w.IntN(8)) * time.Second); time.Now().Before(end) && w.rest(80*time.Millisecond); {
		w.poll(consumer.PollFetches, 100*time.Millisecond, m.polled)
		consumer.AllowRebalance()
		if committed := m.commit(consumer); len(committed) > 0 {
			w.count("commits of " + group)
			m.impersonatePredecessor(consumer, committed)
		}
	}
	m.mu.Lock()
	w.predecessor = &identity{partitions: slices.Collect(maps.Keys(m.held))}
	m.mu.Unlock()
	w.predecessor.id, w.predecessor.generation = consumer.GroupMetadata()
	consumer.Close()
}

func (m *member) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions[plainTopic.Name] {
		tenure := history.Tenure{Group: m.group, Member: m.session, Log: history.Log{Topic: plainTopic.Name, Partition: p}, From: m.now()}
		m.held[p] = &holding{Tenure: tenure, run: m.newID(m.session + "/")}
	}
}

// revoked takes a while, as a program does that finishes its work.
func (m *member) revoked(ctx context.Context, consumer *kgo.Client, partitions map[string][]int32) {
	if len(partitions) > 0 && m.rest(150*time.Millisecond) {
		m.commit(consumer)
	}
	m.lost(ctx, consumer, partitions)
}

func (m *member) lost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions[plainTopic.Name] {
		if held := m.held[p]; held != nil && held.To > held.From {
			m.record(func(h *history.History) { h.Tenures = append(h.Tenures, held.Tenure) })
		}
		delete(m.held, p)
	}
}

func (m *member) polled(p *history.Poll) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.Group, p.Run = m.group, m.newID("unassigned"); m.held[p.Log.Partition] != nil {
		held := m.held[p.Log.Partition]
		p.Run, held.next = held.run, kgo.EpochOffset{Epoch: -1, Offset: p.Offset + 1}
	}
}

// commit returns the partitions for which it has succeeded.
func (m *member) commit(consumer *kgo.Client) (committed []int32) {
	m.mu.Lock()
	began, held, offsets := m.now(), maps.Clone(m.held), map[int32]kgo.EpochOffset{}
	for p, h := range held {
		if h.next.Offset > 0 {
			offsets[p] = h.next
		}
	}
	m.mu.Unlock()
	if len(offsets) == 0 {
		return nil
	}
	consumer.CommitOffsetsSync(m.ctx, map[string]map[int32]kgo.EpochOffset{plainTopic.Name: offsets},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, err error) {
			if err != nil || len(resp.Topics) == 0 {
				return
			}
			m.mu.Lock()
			defer m.mu.Unlock()
			for _, p := range resp.Topics[0].Partitions {
				if h := held[p.Partition]; p.ErrorCode == 0 && h == m.held[p.Partition] {
					h.To, committed = max(h.To, began), append(committed, p.Partition)
				}
			}
		})
	return committed
}

// impersonatePredecessor commits in the name of the member that has left, for a partition that this one now has.
func (m *member) impersonatePredecessor(consumer *kgo.Client, owned []int32) {
	zombie := m.predecessor
	if zombie == nil || zombie.id == "" || zombie.generation <= 0 {
		return
	}
	i := slices.IndexFunc(owned, func(p int32) bool { return slices.Contains(zombie.partitions, p) })
	if i < 0 {
		return
	}
	m.predecessor = nil
	req := commitRequest(m.group, owned[i], 0)
	req.MemberID, req.Generation = zombie.id, zombie.generation
	trespass := history.Trespass{What: fmt.Sprintf("a commit to %s by the former %+v", m.group, *zombie), Outcome: history.Failed, At: m.now()}
	if resp, err := req.RequestWith(m.ctx, consumer); err != nil {
		trespass.Outcome = history.Unknown
	} else if resp.Topics[0].Partitions[0].ErrorCode == 0 {
		trespass.Outcome = history.Done
	}
	m.count("fenced commits")
	m.record(func(h *history.History) { h.Trespasses = append(h.Trespasses, trespass) })
}

// commitRequest is for one partition of plain, and from no member.
func commitRequest(group string, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 9, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: plainTopic.Name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}}},
	}}
}
