package group

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/protocol"
)

// reader is a client of either protocol that is slow to revoke, and whose replies get lost.
type reader struct {
	Identity
	epoch       int32
	isClassic   bool
	isWaiting   bool // for a classic reply
	topics      []string
	regex       string
	told, reads partitions
}

type simulation struct {
	*scenario
	random  *rand.Rand
	readers []*reader
	topicID byte
}

func (s *simulation) oneIn(n int) bool { return s.random.IntN(n) == 0 }

// restart replaces a reader with a new process, which owns nothing.
func (s *simulation) restart(i int, isClassic bool) {
	r := &reader{isClassic: isClassic, topics: []string{"t"}}
	if i < 2 {
		r.InstanceID = new(fmt.Sprint("i", i))
	}
	if s.ids++; !isClassic {
		r.MemberID = fmt.Sprint("m", s.ids)
	}
	s.readers[i] = r
}

func (s *simulation) beat(r *reader, isLost bool) {
	req := &HeartbeatRequest{
		Group: "g", Identity: r.Identity, Epoch: r.epoch, RebalanceTimeout: new(8 * time.Second),
		Topics: r.topics, Regex: &r.regex, Owned: r.reads.topics(),
	}
	s.run(func(m *Machine, st *step) {
		switch result, err := m.ConsumerHeartbeat(st, req); {
		case isLost:
		case err != nil:
			r.epoch, r.told, r.reads = joinEpoch, nil, nil
		default:
			r.epoch, r.told = result.Epoch, flatten(result.Assignment)
			r.reads = newPartitions(slices.Concat(r.reads, r.told))
		}
	})
}

// poll has a classic reader send a heartbeat, and join and sync if it must. As a leader it assigns nothing.
func (s *simulation) poll(r *reader) {
	var err error
	if s.run(func(m *Machine, st *step) { err = m.Heartbeat(st, "g", r.Identity, r.epoch) }); err == nil || r.isWaiting {
		return
	}
	if outcome(err) != "REBALANCE_IN_PROGRESS" {
		r.MemberID, r.told, r.reads = "", nil, nil
	}
	r.reads, r.isWaiting = r.told, true
	join, joined := joinRequest("c", r.Identity, arguments{"version": "3"}), false
	join.Protocols[0].Metadata = s.cooperativeMetadata(r.reads)
	s.run(func(m *Machine, st *step) {
		m.Join(st, join, func(result JoinResult) {
			if r.isWaiting, joined = false, result.Err == nil; joined {
				r.MemberID, r.epoch = result.MemberID, result.Generation
			}
		})
	})
	if !joined {
		return
	}
	s.run(func(m *Machine, st *step) {
		m.Sync(st, &SyncRequest{Group: "g", Identity: r.Identity, Generation: r.epoch}, func(result SyncResult) {
			if result.Err == nil {
				r.told, _ = readAssignment(result.Assignment, s.cluster)
				r.reads = newPartitions(slices.Concat(r.reads, r.told))
			}
		})
	})
}

func (s *simulation) act(mixed bool) {
	i := s.random.IntN(len(s.readers))
	switch r := s.readers[i]; {
	case s.oneIn(15):
		s.sleep(time.Duration(s.random.IntN(4000)) * time.Millisecond)
	case s.oneIn(40):
		s.failOver()
		for _, r := range s.readers {
			r.isWaiting = false
		}
	case s.oneIn(25):
		name, count := []string{"t", "u", "v"}[s.random.IntN(3)], s.random.IntN(10)
		old, exists := s.cluster.topics[name]
		if !exists || count < int(old.Partitions) {
			s.topicID++
			old.ID[0] = s.topicID
		}
		s.setTopic(name, arguments{"partitions": fmt.Sprint(count), "topic-id": fmt.Sprint(old.ID[0])})
	case s.oneIn(20):
		if !r.isClassic && !s.oneIn(3) {
			if r.epoch, r.reads = leaveEpoch, nil; r.InstanceID != nil {
				r.epoch = awayEpoch
			}
			s.beat(r, true)
		}
		s.restart(i, mixed && !s.oneIn(3))
	case r.isClassic:
		s.poll(r)
	case s.oneIn(20):
		r.topics, r.regex = [][]string{{}, {"t"}, {"t", "u"}}[s.random.IntN(3)], []string{"", "", "[uv]"}[s.random.IntN(3)]
	case s.oneIn(10):
		s.do("commit", "tool", arguments{"producer": "1"})
		s.do("end", "", arguments{"producer": "1", "with": "commit"})
	case s.oneIn(3):
		r.reads = r.told
	default:
		s.beat(r, s.oneIn(5))
	}
}

// checkOwners looks at what the clients read, and excuses only those that the coordinator has fenced.
func (s *simulation) checkOwners() error {
	c := s.machine.consumerGroup("g")
	if c == nil {
		return checkInvariants(s.machine)
	}
	readBy, held := map[partition]string{}, 0
	for _, r := range s.readers {
		for _, p := range r.reads {
			if _, exists := s.cluster.TopicByID(p.topicID); !exists || c.members[r.MemberID] == nil {
				continue
			}
			if other, ok := readBy[p]; ok {
				return fmt.Errorf("%s and %s both read %s", other, r.MemberID, s.format(partitions{p}))
			}
			readBy[p] = r.MemberID
		}
	}
	for _, m := range c.members {
		if held += len(m.assigned) + len(m.revoked); !m.session.IsSet() {
			return fmt.Errorf("%s would stay for ever", m.id)
		}
	}
	if held != len(c.owners) {
		return fmt.Errorf("the members hold %d partitions, and %d have an owner", held, len(c.owners))
	}
	return nil
}

func simulate(t *testing.T, seed uint64) *simulation {
	s := &simulation{scenario: &scenario{world: newWorld(), clients: map[string]*client{}}, random: rand.New(rand.NewPCG(seed, 0)), topicID: 1}
	s.cluster.timing.AssignmentInterval = time.Duration(seed%3) * 500 * time.Millisecond
	if seed%5 == 0 {
		s.settings.Consumer.Assignors = []string{"range"}
		s.failOver()
	}
	s.readers = make([]*reader, 4)
	for i := range s.readers {
		s.restart(i, false)
	}
	for i := range 400 {
		s.act(seed%2 == 0)
		if err := s.checkOwners(); err != nil {
			t.Fatalf("seed %d, step %d: %v", seed, i, err)
		}
	}
	return s
}

func TestNoPartitionHasTwoOwnersAndEachGetsOne(t *testing.T) {
	for seed := range uint64(60) {
		s := simulate(t, seed)
		if !reflect.DeepEqual(s.log, simulate(t, seed).log) {
			t.Fatalf("seed %d: two runs differ", seed)
		}
		s.restart(3, false)
		for range 50 {
			s.sleep(time.Second)
			for _, r := range s.readers {
				if r.reads = r.told; r.isClassic {
					s.poll(r)
				} else {
					s.beat(r, false)
				}
			}
		}
		var read, wanted []partition
		for _, r := range s.readers {
			read = append(read, r.reads...)
			for name, topic := range s.cluster.topics {
				for index := range topic.Partitions {
					if slices.Contains(r.topics, name) || strings.Contains(r.regex, name) {
						wanted = append(wanted, partition{topic.ID, index})
					}
				}
			}
		}
		slices.SortFunc(read, partition.compare)
		if state := s.machine.List()[0].State; state != Stable || !slices.Equal(read, newPartitions(wanted)) {
			t.Fatalf("seed %d: the group is %s and reads %s, want %s", seed, state, s.format(read), s.format(newPartitions(wanted)))
		}
		s.sleep(26 * time.Hour)
		if _, isSet := s.driver.Deadline(); isSet || len(s.machine.groups) > 0 || len(s.load(s.log).groups) > 0 {
			t.Fatalf("seed %d: left %v, and a timer: %v", seed, s.machine.List(), isSet)
		}
	}
}

// stored is all of a group that its records decide.
func stored(m *Machine) []any {
	all := []any{m.List(), offsetsOf(m), m.Describe("g")}
	if c := m.consumerGroup("g"); c != nil {
		owners := map[partition]string{}
		for p, member := range c.owners {
			owners[p] = member.id
		}
		all = append(all, c.epoch, c.topicsHash, c.targetEpoch, c.targets, owners, sortedKeys(c.byInstance), sortedKeys(c.subscriptions))
		for _, member := range c.sortedMembers() {
			all = append(all, member.id, member.profile, member.holding)
		}
	}
	return all
}

func TestReplayTakesAnyCompactedHistoryOfAConsumerGroup(t *testing.T) {
	for seed := range uint64(60) {
		s := simulate(t, seed)
		if got, want := stored(s.load(s.log)), stored(s.machine); s.machine.consumerGroup("g") != nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: loaded %v, want %v", seed, got, want)
		}
		for range 5 {
			if got, want := stored(s.load(compact(s.log, s.random))), stored(s.load(s.log)); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: loaded %v, want %v", seed, got, want)
			}
		}
	}
}

func TestADamagedRecordOfAConsumerGroupIsAnError(t *testing.T) {
	for _, record := range simulate(t, 2).log {
		if record.Value == nil || record.Key[1] < epochKey {
			continue
		}
		for whole := record.Value; len(record.Value) > 0; {
			if record.Value = record.Value[:len(record.Value)-1]; newWorld().machine.Replay(record) == nil {
				t.Fatalf("no error for %d bytes of %x=%x", len(record.Value), record.Key, whole)
			}
		}
	}
}

func randomShares(random *rand.Rand, members, kinds int) []*share {
	counts := []int32{random.Int32N(40), random.Int32N(40), random.Int32N(5), 1}
	subscriptions := make([]*subscription, kinds)
	for i := range subscriptions {
		subscriptions[i] = &subscription{counts: map[protocol.UUID]int32{}}
		for topic, count := range counts {
			if random.IntN(3) > 0 && count > 0 {
				subscriptions[i].counts[protocol.UUID{byte(topic)}] = count
			}
		}
	}
	shares := make([]*share, members)
	for i := range shares {
		shares[i] = &share{subscription: subscriptions[random.IntN(kinds)]}
	}
	return shares
}

func TestUniformIsCompleteEvenAndSticky(t *testing.T) {
	for seed := range uint64(500) {
		random, kinds := rand.New(rand.NewPCG(seed, 0)), 1+int(seed%4)
		all := randomShares(random, 12, kinds)
		for round := range 6 {
			shares := slices.DeleteFunc(slices.Clone(all), func(sh *share) bool { return sh != all[0] && random.IntN(3) == 0 })
			assignUniformly(shares)
			owners, wanted := map[partition]int{}, map[protocol.UUID]int32{}
			for _, sh := range shares {
				maps.Copy(wanted, sh.subscription.counts)
				for _, p := range sh.next {
					isLighter := func(other *share) bool {
						return other.subscription.counts[p.topicID] > 0 && len(other.next) < len(sh.next)-1
					}
					if owners[p]++; owners[p] > 1 || p.index >= sh.subscription.counts[p.topicID] || slices.ContainsFunc(shares, isLighter) {
						t.Fatalf("seed %d, round %d: %v is misplaced", seed, round, p)
					}
				}
				if kept, lost := sh.previous.split(newPartitions(sh.next).has); kinds == 1 && len(lost) > 0 && len(kept) < len(sh.next) {
					t.Fatalf("seed %d, round %d: a member lost %v, and gained others", seed, round, lost)
				}
			}
			total := 0
			for _, count := range wanted {
				total += int(count)
			}
			if len(owners) != total {
				t.Fatalf("seed %d, round %d: %d of %d partitions are assigned", seed, round, len(owners), total)
			}
			for _, sh := range all {
				sh.previous, sh.next = newPartitions(sh.next), nil
			}
		}
	}
}

// BenchmarkUniform spreads one member's 5,000 partitions over 500.
func BenchmarkUniform(b *testing.B) {
	sub := &subscription{counts: map[protocol.UUID]int32{{1}: 5000}}
	for b.Loop() {
		shares := make([]*share, 500)
		for i := range shares {
			shares[i] = &share{subscription: sub}
		}
		for index := range int32(5000) {
			shares[0].previous = append(shares[0].previous, partition{protocol.UUID{1}, index})
		}
		assignUniformly(shares)
	}
}
