package api_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// forever is a wait that outlasts a test's patience.
const forever = 10 * 60 * 1000

func countSegments(t *testing.T, cluster *klammtest.Cluster, partition string) int {
	t.Helper()
	segments, err := filepath.Glob(filepath.Join(cluster.Dir(1), partition, "*.log"))
	if err != nil {
		t.Fatal(err)
	}
	return len(segments)
}

// fetchAside sends a fetch on a connection of its own.
func fetchAside(t *testing.T, cluster *klammtest.Cluster, req *kmsg.FetchRequest) func() *kmsg.FetchResponse {
	c, done := rig.Dial(t, cluster.Addr(1)), make(chan kmsg.Response, 1)
	go func() {
		resp, _ := c.Try(req)
		done <- resp
	}()
	return func() *kmsg.FetchResponse {
		t.Helper()
		resp, ok := (<-done).(*kmsg.FetchResponse)
		if !ok {
			t.Fatal("the fetch got no reply")
		}
		return resp
	}
}

func TestALongPollWaitsForMinBytes(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	req := rig.FetchRequest("t", 0)
	req.MaxWaitMillis, req.MinBytes = forever, 1000
	reply := fetchAside(t, cluster, req)
	want := []string{"small", "small too", strings.Repeat("x", 1000)}
	for _, value := range want {
		c.Write("t", 0, value)
	}
	if got := rig.Values(t, reply().Topics[0].Partitions[0].RecordBatches); !slices.Equal(got, want) {
		t.Errorf("the fetch returned %d records, want all 3", len(got))
	}

	req = rig.FetchRequest("t", 3)
	req.MaxWaitMillis = 10
	if answer := c.Fetch(req); answer.RecordBatches == nil || len(answer.RecordBatches) > 0 || answer.HighWatermark != 3 {
		t.Errorf("a wait that ran out got %+v, want zero bytes that are not null", answer)
	}
}

func TestDeletingATopicEndsTheFetchesThatWaitOnIt(t *testing.T) {
	cluster, c := start(t, rig.Topic{})
	req := rig.FetchRequest("t", 0)
	req.MaxWaitMillis = forever
	reply := fetchAside(t, cluster, req)
	rig.Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}, TimeoutMillis: 30_000})
	if code := reply().Topics[0].Partitions[0].ErrorCode; code != kerr.UnknownTopicOrPartition.Code && code != kerr.NotLeaderForPartition.Code {
		t.Errorf("got %v", kerr.ErrorForCode(code))
	}
}

func TestSizeLimitsHoldExceptForTheFirstBatch(t *testing.T) {
	_, c := start(t, rig.Topic{Partitions: 2})
	value := strings.Repeat("x", 100_000) // large enough for sendfile
	for i := range int32(6) {
		c.Write("t", i%2, value)
	}
	for _, limits := range []struct {
		request, partition int32
		want               []int
	}{
		{1 << 20, 1 << 20, []int{3, 3}}, {1 << 20, 250_000, []int{2, 2}}, {450_000, 1 << 20, []int{3, 1}},
		{1, 1 << 20, []int{1, 0}}, {1 << 20, 1, []int{1, 0}},
	} {
		req := rig.FetchRequest("t", 0, 0)
		req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes, req.Topics[0].Partitions[1].PartitionMaxBytes = limits.request, limits.partition, limits.partition
		for i, answer := range rig.Ask[*kmsg.FetchResponse](c, req).Topics[0].Partitions {
			if got := len(rig.Values(t, answer.RecordBatches)); got != limits.want[i] {
				t.Errorf("with the limits %+v, partition %d gave %d batches", limits, i, got)
			}
		}
	}
	rig.ExpectCode(t, c.Fetch(rig.FetchRequest("t", 4)).ErrorCode, kerr.OffsetOutOfRange)
}

// answered returns the partitions that a reply names, and those of them that it has records of.
func answered(resp *kmsg.FetchResponse) (named, withRecords []int32) {
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if named = append(named, p.Partition); len(p.RecordBatches) > 0 {
				withRecords = append(withRecords, p.Partition)
			}
		}
	}
	return named, withRecords
}

func TestASessionSendsOnlyWhatChanged(t *testing.T) {
	_, c := start(t, rig.Topic{Partitions: 3})
	req := rig.FetchRequest("t", 0, 0, 0)
	req.SessionEpoch = 0
	next := func(want ...int32) {
		t.Helper()
		resp := rig.Ask[*kmsg.FetchResponse](c, req)
		if named, _ := answered(resp); resp.ErrorCode != 0 || resp.SessionID == 0 || !slices.Equal(named, want) {
			t.Fatalf("epoch %d named %v (%v), want %v", req.SessionEpoch, named, kerr.ErrorForCode(resp.ErrorCode), want)
		}
		req.SessionID, req.SessionEpoch, req.Topics, req.ForgottenTopics = resp.SessionID, req.SessionEpoch+1, nil, nil
	}
	next(0, 1, 2)
	next()
	c.Write("t", 0, "a")
	next(0)
	next(0) // the reader has not moved on
	req.Topics = rig.FetchRequest("t", 1).Topics
	next()
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: []int32{1}}}
	c.Write("t", 1, "b")
	c.Write("t", 2, "c")
	next(2)

	req.SessionEpoch++
	rig.ExpectCode(t, rig.Ask[*kmsg.FetchResponse](c, req).ErrorCode, kerr.InvalidFetchSessionEpoch)
	req.SessionEpoch = -1
	rig.ExpectCode(t, rig.Ask[*kmsg.FetchResponse](c, req).ErrorCode, nil)
	req.SessionEpoch = 1
	rig.ExpectCode(t, rig.Ask[*kmsg.FetchResponse](c, req).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestASessionTakesItsPartitionsInTurn(t *testing.T) {
	_, c := start(t, rig.Topic{Partitions: 3})
	for i := range int32(3) {
		c.Write("t", i, "x")
	}
	req := rig.FetchRequest("t", 0, 0, 0)
	req.SessionEpoch, req.MaxBytes = 0, 1
	for turn := range int32(6) {
		resp := rig.Ask[*kmsg.FetchResponse](c, req)
		if _, served := answered(resp); !slices.Equal(served, []int32{turn % 3}) {
			t.Fatalf("turn %d served %v", turn, served)
		}
		req.SessionID, req.SessionEpoch, req.Topics = resp.SessionID, turn+1, nil
	}
}

func TestAFullSessionCacheStillServes(t *testing.T) {
	_, c := start(t, rig.Topic{}, klammtest.WithSettings(map[string]string{"max.incremental.fetch.session.cache.slots": "1"}))
	c.Write("t", 0, "x")
	req := rig.FetchRequest("t", 0)
	req.SessionEpoch = 0
	for _, wantSession := range []bool{true, false} {
		resp := rig.Ask[*kmsg.FetchResponse](c, req)
		if _, served := answered(resp); len(served) != 1 || (resp.SessionID != 0) != wantSession {
			t.Errorf("got session %d and records of %v", resp.SessionID, served)
		}
	}
}

func TestListOffsetsFindsEndsAndTimes(t *testing.T) {
	_, c := start(t, rig.Topic{})
	for _, times := range [][]int64{{1000, 3000}, {9000, 2000}, {4000}} {
		var records []batch.Record
		for _, at := range times {
			records = append(records, batch.Record{Timestamp: at})
		}
		b, err := batch.Build(nil, batch.NoProducer, batch.Zstd, records)
		if err != nil {
			t.Fatal(err)
		}
		rig.ExpectCode(t, c.Produce(rig.ProduceRequest("t", 0, -1, b)).ErrorCode, nil)
	}
	for asked, want := range map[int64][2]int64{
		-1: {5, -1}, -2: {0, -1}, -3: {2, 9000}, -4: {0, -1}, -5: {-1, -1}, 0: {0, 1000}, 1001: {1, 3000}, 3500: {2, 9000}, 9001: {-1, -1},
	} {
		if got := c.ListOffset("t", 0, asked); got.ErrorCode != 0 || [2]int64{got.Offset, got.Timestamp} != want {
			t.Errorf("timestamp %d: got %+v, want offset and time %v", asked, got, want)
		}
	}
}
