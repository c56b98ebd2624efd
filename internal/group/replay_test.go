package group

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/coordinator"
	"github.com/klamm-io/klamm/internal/protocol"
)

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

// compact is a cleaner, perhaps one at work during the load. It may remove any record that a later one of its key
// replaces, and a last tombstone if it removed all before it too.
func compact(log []coordinator.Record, random *rand.Rand) (compacted []coordinator.Record) {
	last := map[string]int{}
	for i, record := range log {
		last[string(record.Key)] = i
	}
	survives, keepOneIn := map[string]bool{}, 1<<random.IntN(8)
	for i, record := range log {
		key := string(record.Key)
		isNeeded := record.Marker != nil || i == last[key] && (record.Value != nil || survives[key])
		if isNeeded || random.IntN(keepOneIn) == 0 {
			compacted, survives[key] = append(compacted, record), true
		}
	}
	return compacted
}

func TestReplayTakesAnyCompactedHistory(t *testing.T) {
	members := func(m *Machine) []DescribedMember {
		if d := m.Describe("g"); d != nil {
			return d.Members
		}
		return nil
	}
	for seed := range uint64(200) {
		s, random := randomRun(t, seed), rand.New(rand.NewPCG(seed, 1))
		loaded := s.load(compact(s.log, random))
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

func TestRecordsHaveTheDocumentedBytes(t *testing.T) {
	w := newWorld()
	s := &scenario{world: w, clients: map[string]*client{}}
	s.do("settle", "a", nil)
	s.do("commit", "a", arguments{"offset": "7", "metadata": "m"})
	for i, want := range []string{
		`0002 000167 = 0003 0008636f6e73756d6572 00000001 000572616e6765 0003612d31 00000000000f42d6 00000001
			0003612d31 ffff 000161 0000 00007530 00002710 0000000d 0000 00000001 000174 ffffffff 00000000`,
		`0001 000167 000174 00000000 = 0004 0000000000000007 ffffffff 026d 00000000000f42d6
			010010 01000000000000000000000000000000`,
	} {
		record := w.log[i+1]
		if got := fmt.Sprintf("%x=%x", record.Key, record.Value); got != strings.Join(strings.Fields(want), "") {
			t.Errorf("record %d: got %s", i, got)
		}
	}
}

func TestTheLaterProtocolWinsWhereALoadHasMissedTombstones(t *testing.T) {
	asClassic := groupTombstone("g")
	asClassic.Value = (&kmsg.GroupMetadataValue{Leader: new("old"), Members: []kmsg.GroupMetadataValueMember{{MemberID: "old"}}}).AppendTo(nil)
	asConsumer := epochRecord("g", 1, 0)
	if g := newWorld().load([]coordinator.Record{asClassic, asConsumer}).groups["g"]; g.consumer == nil || len(g.classic.members) > 0 {
		t.Errorf("the consumer group has kept %d classic members beside it", len(g.classic.members))
	}
	if d := newWorld().load([]coordinator.Record{asConsumer, asClassic}).Describe("g"); d == nil || len(d.Members) != 1 {
		t.Errorf("the classic group is %+v", d)
	}
}
