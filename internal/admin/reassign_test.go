package admin

import (
	"maps"
	"slices"
	"testing"
)

func TestSpreadIsEvenAndAcrossRacks(t *testing.T) {
	topic := Topic{Name: "t"}
	for i := range 12 {
		topic.Partitions = append(topic.Partitions, Partition{Partition: int32(i), Replicas: []int32{1, 2}})
	}
	racks := map[int32]string{1: "a", 2: "a", 3: "b", 4: "b"}
	assignment, err := Spread(Topics{topic}, racks)
	if err != nil {
		t.Fatal(err)
	}
	replicas, leaders := map[int32]int{}, map[int32]int{}
	for tp, ids := range assignment {
		if len(ids) != 2 || racks[ids[0]] == racks[ids[1]] {
			t.Errorf("%s is on %v", tp, ids)
		}
		leaders[ids[0]]++
		replicas[ids[0]]++
		replicas[ids[1]]++
	}
	if !slices.Equal(slices.Collect(maps.Values(replicas)), []int{6, 6, 6, 6}) || !slices.Equal(slices.Collect(maps.Values(leaders)), []int{3, 3, 3, 3}) {
		t.Errorf("replicas %v, leaders %v", replicas, leaders)
	}
	if _, err := Spread(Topics{topic}, map[int32]string{1: ""}); err == nil {
		t.Error("two replicas were placed on one broker")
	}
}
