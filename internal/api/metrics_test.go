package api

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

func TestMeterFindsErrorsAtAnyDepthWithoutAllocating(t *testing.T) {
	m := newMeters(BrokerRole).add(&endpoint{key: kmsg.OffsetFetch})
	nested := &kmsg.OffsetFetchResponse{ErrorCode: -1, Groups: []kmsg.OffsetFetchResponseGroup{{ErrorCode: 16}, {
		Topics: []kmsg.OffsetFetchResponseGroupTopic{{Partitions: []kmsg.OffsetFetchResponseGroupTopicPartition{{ErrorCode: 3}, {}, {ErrorCode: 3}}}},
	}}}
	produced := &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: 19}}}}}
	fetched := &wire.FetchReply{Partitions: []wire.FetchedPartition{{ErrorCode: 1}}}
	allocations := testing.AllocsPerRun(9, func() { // and once to warm up
		m.Received()
		m.Replied(nested, time.Millisecond)
		m.Replied(produced, time.Hour)
		m.Fetched(fetched, 0)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
	for code, want := range map[int]uint64{0: 10, 1: 10, 2: 0, 3: 20, 16: 10, 19: 10} {
		if got := m.errors[code].Load(); got != want {
			t.Errorf("code %d was counted %d times, want %d", code, got, want)
		}
	}
	for _, bucket := range []int{0, 3, len(latencyBounds)} {
		if got := m.replies[bucket].Load(); got != 10 {
			t.Errorf("bucket %d holds %d", bucket, got)
		}
	}
}
