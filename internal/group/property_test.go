package group

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

// randomRun plays seeded commands against one group, and checks the machine after each.
func randomRun(t *testing.T, seed uint64) *scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(choices string) string {
		words := strings.Fields(choices)
		return words[random.IntN(len(words))]
	}
	s := &scenario{world: newWorld(), clients: map[string]*client{}}
	for i := range 300 {
		verb := pick("join join join join sync sync sync heartbeat commit commit commit sleep sleep leave other")
		name := pick("a b c d")
		args := arguments{
			"topic": pick("t t u v"), "offset": fmt.Sprint(i), "version": pick("3 5 9"), "rebalance": pick("0s 5s 30s"),
			"protocols": pick("range range range,sticky sticky,range,range sticky"), "max-size": pick("2 100"), name: "x",
		}
		if name >= "c" {
			args["instance"] = pick("i i j")
		}
		if verb == "join" && random.IntN(3) == 0 {
			args["id"] = ""
		}
		if verb == "other" {
			verb = pick("failover delete-offset delete-topic delete-group")
		} else if verb == "sleep" {
			name = pick("10ms 200ms 200ms 200ms 6s 40s 30h")
		}
		s.do(verb, name, args)
		if err := checkInvariants(s.machine); err != nil {
			t.Fatalf("seed %d, command %d (%s %s %v): %v", seed, i, verb, name, args, err)
		}
	}
	return s
}

func checkInvariants(m *Machine) error {
	for _, g := range m.groups {
		c, joining := g.classic, 0
		for _, member := range c.members {
			isWaiting := member.joinReply != nil || member.syncReply != nil
			if member.joinReply != nil {
				joining++
			}
			switch {
			case c.byID[member.MemberID] != member, member.InstanceID != nil && c.byInstance[*member.InstanceID] != member:
				return fmt.Errorf("%s cannot be looked up", member.MemberID)
			case !isWaiting && !member.session.IsSet():
				return fmt.Errorf("%s would stay for ever", member.MemberID)
			case member.joinReply != nil && c.state != PreparingRebalance, member.syncReply != nil && c.state != CompletingRebalance:
				return fmt.Errorf("%s waits in a group that is %s", member.MemberID, c.state)
			}
		}
		switch {
		case joining != c.joining, len(c.byID) != len(c.members):
			return fmt.Errorf("the counts are off in %+v", c)
		case c.state == Empty && len(c.members) > 0, len(c.members) > 0 && !slices.Contains(c.members, c.leader):
			return fmt.Errorf("the members do not fit %+v", c)
		case (c.state == PreparingRebalance || c.state == CompletingRebalance) && !c.phase.IsSet():
			return fmt.Errorf("the group would stay %s for ever", c.state)
		}
	}
	return nil
}

func offsetsOf(m *Machine) map[string]storedOffset {
	all := map[string]storedOffset{}
	for id, g := range m.groups {
		for topic, partitions := range g.offsets {
			for partition, stored := range partitions {
				all[fmt.Sprint(id, "/", topic, "/", partition)] = stored
			}
		}
	}
	return all
}

func TestTheSameEventsGiveTheSameRecordsAndReplies(t *testing.T) {
	for seed := range uint64(100) {
		first, second := randomRun(t, seed), randomRun(t, seed)
		if !reflect.DeepEqual(first.log, second.log) || first.out.String() != second.out.String() {
			t.Fatalf("seed %d: two runs differ", seed)
		}
	}
}

func TestAnAbandonedGroupLeavesNothingBehind(t *testing.T) {
	for seed := range uint64(100) {
		s := randomRun(t, seed)
		s.sleep(26 * time.Hour)
		if _, isSet := s.driver.Deadline(); isSet || len(s.machine.groups) > 0 || len(s.load(s.log).groups) > 0 {
			t.Fatalf("seed %d: left %v, and a timer: %v", seed, s.machine.List(), isSet)
		}
	}
}

// A cleaner, even one at work during the load, may have removed any record that a later one of its key
// replaces, and a last tombstone if it removed all before it too.
func TestReplayTakesAnyCompactedHistory(t *testing.T) {
	members := func(m *Machine) []DescribedMember {
		if d := m.Describe("g"); d != nil {
			return d.Members
		}
		return nil
	}
	for seed := range uint64(200) {
		s, random := randomRun(t, seed), rand.New(rand.NewPCG(seed, 1))
		last := map[string]int{}
		for i, record := range s.log {
			last[string(record.Key)] = i
		}
		var compacted []coordinator.Record
		survives, keepOneIn := map[string]bool{}, 1<<random.IntN(8)
		for i, record := range s.log {
			key := string(record.Key)
			isNeeded := i == last[key] && (record.Value != nil || survives[key])
			if isNeeded || random.IntN(keepOneIn) == 0 {
				compacted, survives[key] = append(compacted, record), true
			}
		}
		loaded := s.load(compacted)
		if got, want := offsetsOf(loaded), offsetsOf(s.machine); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: loaded the offsets %v, want %v", seed, got, want)
		}
		if got, want := members(loaded), members(s.load(s.log)); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: loaded the members %v, want %v", seed, got, want)
		}
	}
}

func TestReplayReadsOldLayoutsAndRefusesDamage(t *testing.T) {
	partition := protocol.TopicPartition{Topic: "t", Partition: 2}
	m := newWorld().load(nil)
	for version := range int16(offsetVersion + 1) {
		key := kmsg.OffsetCommitKey{Version: version % 2, Group: "g", Topic: "t", Partition: 2}
		value := kmsg.OffsetCommitValue{Version: version, Offset: int64(version), LeaderEpoch: -1, Metadata: "m"}
		err := m.Replay(coordinator.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)})
		if got := m.Offset("g", partition, protocol.UUID{1}); err != nil || got != (Offset{int64(version), -1, "m"}) {
			t.Errorf("version %d: got %v, %v", version, got, err)
		}
	}
	if err := m.Replay(coordinator.Record{Key: []byte{0, 99}, Value: []byte{1}}); err != nil {
		t.Errorf("an unknown kind of record: %v", err)
	}
	good := offsetRecord("g", partition, storedOffset{expireMs: -1})
	for name, record := range map[string]coordinator.Record{
		"no key":        {Value: good.Value},
		"short key":     {Key: good.Key[:5], Value: good.Value},
		"short value":   {Key: good.Key, Value: good.Value[:5]},
		"newer version": {Key: good.Key, Value: append([]byte{0, 5}, good.Value[2:]...)},
		"short group":   {Key: groupTombstone("g").Key, Value: []byte{0, 3, 0}},
	} {
		if m.Replay(record) == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
