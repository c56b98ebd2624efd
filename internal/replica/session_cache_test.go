package replica

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheSessionOfAReaderThatHasLeftGoesLongBeforeTheCacheIsFull(t *testing.T) {
	var cache sessionCache
	began := time.Now()
	fetch := func(id, epoch int32, after time.Duration) (int32, error) {
		req := &kmsg.FetchRequest{Version: 12, SessionID: id, SessionEpoch: epoch, Topics: []kmsg.FetchRequestTopic{
			{Topic: "t", Partitions: make([]kmsg.FetchRequestTopicPartition, 1)},
		}}
		s, err := cache.acquire(req, &reader{replica: -1}, 1000, began.Add(after))
		if err != nil {
			return 0, err
		}
		defer s.release()
		return s.id, nil
	}
	left, _ := fetch(0, epochOpen, 0)
	slow, _ := fetch(0, epochOpen, 5*time.Minute)
	_, _ = fetch(0, epochOpen, 11*time.Minute)
	if sessions, entries := cache.size.Load(), cache.entries.Load(); sessions != 2 || entries != 2 {
		t.Errorf("the cache holds %d sessions with %d entries, want 2 of each", sessions, entries)
	}
	if _, err := fetch(left, 1, 12*time.Minute); !errors.Is(err, kerr.FetchSessionIDNotFound) {
		t.Errorf("the reader that had left gets %v", err)
	}
	if _, err := fetch(slow, 1, 12*time.Minute); err != nil {
		t.Errorf("the slow reader gets %v", err)
	}
}
