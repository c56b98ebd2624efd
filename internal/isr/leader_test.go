package isr

import (
	"slices"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const maxLag = 10 * time.Second

// scene is broker 1 leading one partition of the replicas 1, 2 and 3, which are on the racks a, a and b.
// Each broker's epoch is ten times its id.
type scene struct {
	*testing.T
	*Leader
	brokers   map[int32]*metadata.Broker
	config    map[string]string
	partition metadata.Partition
	log       Log
	now       time.Time
}

func newScene(t *testing.T, logEnd int64, config map[string]string, isr ...int32) *scene {
	s := &scene{T: t, config: config, brokers: map[int32]*metadata.Broker{}, log: Log{End: logEnd, Held: logEnd}, now: time.Unix(1e9, 0)}
	s.partition = metadata.Partition{Leader: 1, LeaderEpoch: 5, Replicas: []int32{1, 2, 3}, ISR: isr}
	for i, rack := range []string{"a", "a", "b"} {
		id, dir := int32(i+1), protocol.UUID{byte(i + 1)}
		s.brokers[id] = &metadata.Broker{ID: id, Epoch: 10 * int64(id), Rack: rack, Dirs: []protocol.UUID{dir}}
		s.partition.Dirs = append(s.partition.Dirs, dir)
	}
	s.Leader = NewLeader(s.view(), logEnd, maxLag, s.now)
	return s
}

func minISR(n string) map[string]string { return map[string]string{"min.insync.replicas": n} }

func (s *scene) view() View {
	id := protocol.UUID{9}
	records := []metadata.Record{
		{Topic: &metadata.Topic{ID: id, Name: "t", Factor: 3, Config: s.config}},
		{Partition: &metadata.PartitionRecord{TopicID: id, State: new(s.partition)}},
	}
	for _, b := range s.brokers {
		records = append(records, metadata.Record{Broker: new(*b)})
	}
	image, err := metadata.Empty().Apply(1, records)
	if err != nil {
		s.Fatal(err)
	}
	return View{Image: image, Topic: image.Topic("t"), Partition: image.Topic("t").Partition(0)}
}

func (s *scene) commitISR(isr ...int32) {
	s.partition.ISR = isr
	s.partition.PartitionEpoch++
	s.Update(s.view(), s.now)
}

func (s *scene) write(records int64) {
	s.Appended(s.log.End, s.now)
	s.log.End += records
	s.log.Held = s.log.End
}

func (s *scene) fetch(id int32, offset int64) {
	s.Fetched(Fetch{Replica: id, BrokerEpoch: s.brokers[id].Epoch, Offset: offset}, s.log.End, s.now)
}

func (s *scene) wait(d time.Duration) { s.now = s.now.Add(d) }

func (s *scene) expectHighWatermark(want int64) {
	s.Helper()
	if s.log.HighWatermark = s.HighWatermark(s.log, s.now); s.log.HighWatermark != want {
		s.Fatalf("the high watermark is %d, want %d", s.log.HighWatermark, want)
	}
}

// expectProposal takes no ids for no proposal.
func (s *scene) expectProposal(want ...int32) Proposal {
	s.Helper()
	proposal, _ := s.Propose(s.log, s.now)
	var got []int32
	for _, member := range proposal.ISR {
		got = append(got, member.ID)
	}
	if !slices.Equal(got, want) {
		s.Fatalf("proposed %v, want %v", got, want)
	}
	return proposal
}

func TestTheHighWatermarkFollowsTheSlowestInSyncReplica(t *testing.T) {
	s := newScene(t, 10, nil, 1, 2, 3)
	s.fetch(2, 10)
	s.expectHighWatermark(0) // 3 has not fetched in this epoch
	s.fetch(3, 7)
	s.expectHighWatermark(7)
	s.fetch(3, 10)
	s.log.Held = 8 // the leader's own sync is behind
	s.expectHighWatermark(8)
}

func TestAReplicaProposedForRemovalCountsUntilThatIsCommitted(t *testing.T) {
	s := newScene(t, 0, nil, 1, 2, 3)
	s.fetch(3, 0)
	s.write(10)
	s.fetch(2, 10)
	if at, ok := s.NextReview(s.log.End, s.now); !ok || at != s.now.Add(maxLag) {
		t.Fatalf("the next review is at %v, want one lag from now", at)
	}
	s.wait(maxLag)
	s.expectProposal(1, 2)
	s.expectHighWatermark(0)
	s.commitISR(1, 2)
	s.expectHighWatermark(10)
}

func TestAReplicaProposedForAdditionCountsUntilThePartitionEpochEnds(t *testing.T) {
	s := newScene(t, 10, minISR("1"), 1)
	s.fetch(2, 10)
	s.expectHighWatermark(10)
	added := s.expectProposal(1, 2)
	if added.ISR[1].BrokerEpoch != 20 {
		t.Fatalf("the addition names broker epoch %d, want the one of the fetch", added.ISR[1].BrokerEpoch)
	}
	s.write(5)
	s.wait(10 * maxLag)
	s.expectProposal()
	s.expectHighWatermark(10) // no timeout undoes it

	s.Refused(added)
	s.expectHighWatermark(10) // nor does a refusal: an earlier copy may still arrive
	s.expectProposal(1)
	s.commitISR(1)
	s.expectHighWatermark(15)
}

func TestAFollowerJoinsOnlyWithEverythingThatMayBeCommitted(t *testing.T) {
	s := newScene(t, 100, nil, 1, 2)
	s.log.HighWatermark = 50 // the previous leader's may have been as high as 100
	s.expectProposal()
	s.fetch(3, 50)
	s.fetch(3, 99)
	s.expectProposal()
	s.fetch(3, 100)
	s.expectProposal(1, 2, 3)
}

func TestOnlyTheRegisteredRunOfALiveBrokerJoins(t *testing.T) {
	for name, change := range map[string]func(*metadata.Broker){
		"fenced":        func(b *metadata.Broker) { b.Fenced = true },
		"shutting down": func(b *metadata.Broker) { b.ShuttingDown = true },
		"restarted":     func(b *metadata.Broker) { b.Epoch++ },
		"disk failed":   func(b *metadata.Broker) { b.Dirs = nil },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, 10, nil, 1, 2)
			s.fetch(3, 10)
			change(s.brokers[3])
			s.Update(s.view(), s.now)
			s.expectProposal()
		})
	}
}

func TestFetchesOfStrangersAndEarlierRunsAreNotCounted(t *testing.T) {
	s := newScene(t, 10, nil, 1, 2, 3)
	for fetch, want := range map[Fetch]bool{
		{Replica: 2, BrokerEpoch: 20}: true, {Replica: 2, BrokerEpoch: 21}: true,
		{Replica: 2, BrokerEpoch: 19}: false, {Replica: 2, BrokerEpoch: -1}: false, {Replica: 4, BrokerEpoch: 40}: false,
	} {
		if got := s.Accepts(fetch); got != want {
			t.Errorf("Accepts(%+v) = %v", fetch, got)
		}
	}
}

func TestTheHighWatermarkIsFrozenWhileTheCommittedISRIsTooSmall(t *testing.T) {
	s := newScene(t, 0, minISR("2"), 1)
	s.write(10)
	s.fetch(2, 10)
	s.expectProposal(1, 2)
	s.expectHighWatermark(0)
	s.commitISR(1, 2)
	s.expectHighWatermark(10)
}

func TestTheHighWatermarkIsFrozenWhileTheISRSpansTooFewRacks(t *testing.T) {
	s := newScene(t, 0, map[string]string{"min.insync.racks": "2"}, 1, 2)
	s.write(10)
	s.fetch(2, 10)
	s.expectHighWatermark(0)
	s.fetch(3, 10)
	s.commitISR(1, 2, 3)
	s.expectHighWatermark(10)
}

func TestSteadyLoadKeepsAHealthyFollowerInSync(t *testing.T) {
	s := newScene(t, 0, minISR("1"), 1, 2)
	for range 100 {
		reached := s.log.End
		s.write(10)
		s.fetch(2, reached)
		s.wait(maxLag / 4)
		s.expectProposal()
	}
	for offset := s.log.End - 5; offset < s.log.End; offset++ {
		s.fetch(2, offset) // it goes on fetching, and no longer catches up
		s.wait(maxLag / 4)
	}
	s.expectProposal(1)
}

func TestAFollowerCanJoinUnderSteadyLoad(t *testing.T) {
	s := newScene(t, 0, minISR("1"), 1)
	s.write(10)
	s.expectHighWatermark(10)
	s.fetch(2, 0)
	s.write(10)
	s.expectHighWatermark(20)
	s.fetch(2, 10)
	s.write(10)
	s.expectHighWatermark(20) // it waits for the follower, which keeps up
	s.fetch(2, 20)
	s.expectProposal(1, 2)
}

func TestAnIdleFollowersLagBeginsWithTheNextWrite(t *testing.T) {
	s := newScene(t, 10, minISR("1"), 1, 2)
	s.fetch(2, 10)
	s.wait(100 * maxLag)
	s.expectProposal()
	s.write(1)
	s.wait(maxLag - 1)
	s.expectProposal()
	s.wait(1)
	s.expectProposal(1)
}
