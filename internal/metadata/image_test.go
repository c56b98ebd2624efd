package metadata

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/protocol"
)

// apply goes through the stored form, as every node does.
func apply(t testing.TB, image *Image, records ...Record) *Image {
	t.Helper()
	next, err := image.Replay(image.Index()+1, Encode(records))
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func partition(topic protocol.UUID, index, epoch int32, replicas ...int32) Record {
	return Record{Partition: &PartitionRecord{TopicID: topic, Index: index, State: &Partition{
		Leader: replicas[0], PartitionEpoch: epoch, Replicas: replicas, ISR: replicas, Dirs: make([]protocol.UUID, len(replicas)),
	}}}
}

// model holds each topic's partition epochs, under "name/id".
type model map[string][]int32

func key(t *Topic) string { return t.Name + "/" + t.ID.String() }

// follow does what a broker does with a delta.
func (m model) follow(delta *Delta) {
	for _, change := range delta.Topics {
		if change.After == nil {
			delete(m, key(change.Before))
			continue
		}
		epochs := m[key(change.After)]
		epochs = append(epochs, make([]int32, int(change.After.NumPartitions())-len(epochs))...)
		for _, i := range change.Partitions {
			epochs[i] = change.After.Partition(i).PartitionEpoch
		}
		m[key(change.After)] = epochs
	}
}

func modelOf(image *Image) model {
	m := model{}
	for t := range image.Topics() {
		for _, p := range t.Partitions() {
			m[key(t)] = append(m[key(t)], p.PartitionEpoch)
		}
	}
	return m
}

func randomRecords(random *rand.Rand, image *Image, step int32) []Record {
	name := fmt.Sprint("topic.", random.IntN(12))
	t := image.Topic(name)
	switch {
	case t != nil && random.IntN(4) == 0:
		return []Record{{RemoveTopic: &t.ID}}
	case t != nil:
		return []Record{partition(t.ID, random.Int32N(t.NumPartitions()+1), step, random.Int32N(3), 3)}
	}
	id := protocol.UUID{byte(step), byte(step >> 8)}
	records := []Record{{Topic: &Topic{ID: id, Name: name}}}
	for i := range 1 + random.Int32N(2*chunkLength) {
		records = append(records, partition(id, i, step, random.Int32N(3)))
	}
	return records
}

func TestDeltasLeadFromImageToImageAndOldImagesNeverChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	image, seen, follower := Empty(), Empty(), model{}
	kept := map[*Image][]byte{}
	for step := int32(1); step <= 300; step++ {
		image = apply(t, image, randomRecords(random, image, step)...)
		if step%25 == 0 {
			kept[image] = image.Snapshot()
			restored, err := Empty().Replay(image.Index(), kept[image])
			if delta := Diff(image, restored); err != nil || len(delta.Topics) > 0 || restored.Load(1) != image.Load(1) {
				t.Fatalf("step %d: the snapshot gives another image: %v", step, err)
			}
			image = restored
		}
		if random.IntN(3) == 0 {
			delta := Diff(seen, image)
			isDeletion := func(change TopicChange) bool { return change.After == nil }
			if kept := slices.IndexFunc(delta.Topics, func(c TopicChange) bool { return !isDeletion(c) }); kept >= 0 &&
				slices.ContainsFunc(delta.Topics[kept:], isDeletion) {
				t.Fatalf("step %d: a deletion comes after another change", step)
			}
			if follower.follow(delta); !maps.EqualFunc(follower, modelOf(image), slices.Equal) {
				t.Fatalf("step %d: following the deltas gives another state", step)
			}
			seen = image
		}
	}
	for old, snapshot := range kept {
		if !bytes.Equal(old.Snapshot(), snapshot) {
			t.Fatalf("image %d changed after it was made", old.Index())
		}
	}
}

func large(t testing.TB, topics, partitions int32) *Image {
	var records []Record
	for i := range topics {
		id := protocol.UUID{1, byte(i), byte(i >> 8), byte(i >> 16)}
		records = append(records, Record{Topic: &Topic{ID: id, Name: fmt.Sprint("topic-", i)}})
		for j := range partitions {
			records = append(records, partition(id, j, 0, 1))
		}
	}
	image, err := Empty().Apply(1, records)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func TestAChangeCopiesOneChunkHoweverLargeTheImage(t *testing.T) {
	for _, shape := range [][2]int32{{1, 100_000}, {100_000, 1}} {
		before := large(t, shape[0], shape[1])
		records := []Record{partition(protocol.UUID{1}, 0, 1, 1)}
		var delta *Delta
		allocations := testing.AllocsPerRun(5, func() {
			after, _ := before.Apply(2, records)
			delta = Diff(before, after)
		})
		if allocations > 30 || len(delta.Topics) != 1 || !slices.Equal(delta.Topics[0].Partitions, []int32{0}) {
			t.Errorf("%v: %v allocations for %+v", shape, allocations, delta.Topics)
		}
	}
}

func BenchmarkApplyAndDiff(b *testing.B) {
	for _, shape := range [][2]int32{{1, 100_000}, {100_000, 1}} {
		before := large(b, shape[0], shape[1])
		records := []Record{partition(protocol.UUID{1}, 0, 1, 1)}
		b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) {
			for b.Loop() {
				after, _ := before.Apply(2, records)
				Diff(before, after)
			}
		})
	}
}

func TestTheStoredFormDoesNotChange(t *testing.T) {
	id := protocol.UUID{15: 1}
	records := []Record{{RemoveBroker: new(int32(0))}, {Topic: &Topic{ID: id, Name: "a", Factor: 1}}, partition(id, 0, 2, 1)}
	const idHex, zeroHex = "5000000000000000000000000000000001", "5000000000000000000000000000000000"
	want := "83" + "a10400" + "a106a301" + idHex + "0261610401" + "a108a201" + idHex + "03a5" + "01010302048101058101" + "0a81" + zeroHex
	if got := hex.EncodeToString(Encode(records)); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestRecordsThatCannotBeReplayedAreRefused(t *testing.T) {
	id := protocol.UUID{1}
	image := apply(t, Empty(), Record{Topic: &Topic{ID: id, Name: "a"}}, partition(id, 0, 0, 1))
	for want, data := range map[string][]byte{
		"newer release":       {0x81, 0xa1, 0x18, 99, 0},
		"upgrade it":          Encode([]Record{{Features: &Features{Levels: map[string]int16{VersionFeature: LatestVersion + 1}}}}),
		"is empty":            Encode([]Record{{}}),
		"cannot be set":       Encode([]Record{partition(id, 2, 0, 1)}),
		"does not exist":      Encode([]Record{{RemoveTopic: &protocol.UUID{2}}}),
		"not belong together": Encode([]Record{{Topic: &Topic{ID: protocol.UUID{2}, Name: "a"}}}),
	} {
		if _, err := image.Replay(9, data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestTheMinimumComesFromTheMostSpecificSource(t *testing.T) {
	id := protocol.UUID{1}
	image := Empty()
	for _, step := range []struct {
		record Record
		want   int
	}{
		{Record{Topic: &Topic{ID: id, Name: "a", Factor: 2}}, 1},
		{Record{Topic: &Topic{ID: id, Name: "a", Factor: 3}}, 2},
		{Record{Broker: &Broker{ID: 1, MinISR: 1}}, 1},
		{Record{Broker: &Broker{ID: 2, MinISR: 3}}, 3},
		{Record{Config: &BrokerConfig{Broker: AllBrokers, Values: map[string]string{"min.insync.replicas": "4"}}}, 4},
		{Record{Topic: &Topic{ID: id, Name: "a", Config: map[string]string{"min.insync.replicas": " 5"}}}, 5},
	} {
		if image = apply(t, image, step.record); image.MinISR(image.Topic("a")) != step.want {
			t.Fatalf("after %+v: got %d, want %d", step.record, image.MinISR(image.Topic("a")), step.want)
		}
	}
}

func TestTheMinimumIsCappedAndCountsRacks(t *testing.T) {
	image := apply(t, Empty(), Record{Broker: &Broker{ID: 1, Rack: "a"}}, Record{Broker: &Broker{ID: 2, Rack: "a"}},
		Record{Broker: &Broker{ID: 3, Rack: "b"}})
	topic := &Topic{Config: map[string]string{"min.insync.replicas": "2", "min.insync.racks": "3"}}
	minimum := image.Minimum(topic, &Partition{Replicas: []int32{1, 2, 3}})
	if minimum != (Minimum{2, 2}) || image.Meets(minimum, []int32{1, 2}) || !image.Meets(minimum, []int32{1, 3}) {
		t.Fatalf("got %+v", minimum)
	}
	if growing := image.Minimum(topic, &Partition{Replicas: []int32{1, 2, 3}, Adding: []int32{2, 3}}); growing != (Minimum{1, 1}) {
		t.Fatalf("replicas that are being added raised the minimum to %+v", growing)
	}
}
