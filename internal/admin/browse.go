package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// browsePatience is how long a search goes on before it returns what it has found.
	browsePatience = 2 * time.Second
	browseReaders  = 4
	fetchBytes     = 1 << 20
)

// Cursor holds an offset for each of some partitions of a topic. It takes Earliest and Latest too.
type Cursor map[int32]int64

// Browse asks for a page of a topic's records, without a group.
type Browse struct {
	// From names the partitions. Going forward, its offsets are the first to read; going backward, the first to leave out.
	From       Cursor
	IsBackward bool
	// Floor, where it has a partition, is the lowest offset to read.
	Floor Cursor
	Limit int
	// Contains keeps the records whose key, value or a header holds this text, in any case.
	Contains        string
	WithUncommitted bool
	// MaxFieldBytes is how much is kept of a key, of a value, and of all headers together.
	MaxFieldBytes int
}

// Page is the answer to a Browse.
type Page struct {
	// Records keep their partition's order, and are merged by time.
	Records []Record
	// Next is the From of the next page. Ends are where the partitions ended.
	Next, Ends Cursor
	HasMore    bool
	Scanned    int
	// Offline are the partitions that were not read, since no leader answers for them.
	Offline []int32
}

// Record is a record that may be cut short.
type Record struct {
	Partition      int32
	Offset         int64
	Time           time.Time
	Key, Value     Field
	Headers        []Header
	OmittedHeaders int
}

// Header is a header of a Record.
type Header struct{ Name, Value Field }

// Field is the beginning of some bytes. Bytes is nil for null.
type Field struct {
	Bytes     []byte
	SizeBytes int
}

// Read returns the page.
func (b Browse) Read(ctx context.Context, c *client.Client, topic *Topic) (*Page, error) {
	page := &Page{Next: maps.Clone(b.From), Ends: Cursor{}}
	var online []protocol.TopicPartition
	for _, index := range slices.Sorted(maps.Keys(b.From)) {
		tp := protocol.TopicPartition{Topic: topic.Name, Partition: index}
		if p, err := (Topics{*topic}).FindPartition(tp); err != nil {
			return nil, err
		} else if p.Leader < 0 {
			page.Offline = append(page.Offline, index)
		} else {
			online = append(online, tp)
		}
	}
	starts, startsErr := ListOffsets(ctx, c, online, OffsetQuery{TimeMs: Earliest})
	ends, endsErr := ListOffsets(ctx, c, Sorted(starts), OffsetQuery{TimeMs: Latest, ReadCommitted: !b.WithUncommitted})
	err := errors.Join(startsErr, endsErr)
	if _, isRefusal := errors.AsType[*kerr.Error](err); isRefusal || ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	var scans []*scan
	for _, tp := range online {
		if _, hasAnswered := ends[tp]; !hasAnswered {
			page.Offline = append(page.Offline, tp.Partition)
			continue
		}
		s := &scan{Browse: &b, client: c, topic: topic, partition: tp.Partition, start: starts[tp], end: max(starts[tp], ends[tp])}
		if floor, ok := b.Floor[tp.Partition]; ok {
			s.start = s.resolve(floor)
		}
		s.at, scans = s.resolve(b.From[tp.Partition]), append(scans, s)
	}
	slices.Sort(page.Offline)
	if err := b.runScans(ctx, scans); err != nil {
		return nil, err
	}
	var given []int
	page.Records, given = b.merge(scans)
	for i, s := range scans {
		if given[i] < len(s.found) {
			if s.at = s.found[given[i]].Offset; b.IsBackward {
				s.at++
			}
		}
		page.Next[s.partition], page.Ends[s.partition] = s.at, s.end
		page.HasMore, page.Scanned = page.HasMore || !s.isDone(), page.Scanned+s.scanned
	}
	return page, nil
}

func (b Browse) runScans(ctx context.Context, scans []*scan) error {
	deadline, errs := time.Now().Add(browsePatience), make([]error, len(scans))
	var mu sync.Mutex
	finished := make([]*scan, len(scans)) // in the order of scans, which decides between equal times
	flow.InParallel(browseReaders, scans, func(i int, s *scan) {
		errs[i] = s.run(ctx, deadline)
		mu.Lock()
		defer mu.Unlock()
		finished[i] = s
		b.trim(slices.DeleteFunc(slices.Clone(finished), func(s *scan) bool { return s == nil }))
	})
	return errors.Join(errs...)
}

// merge returns a page's records, and how many each scan has given.
func (b Browse) merge(scans []*scan) (records []Record, given []int) {
	given = make([]int, len(scans))
	head := func(i int) *Record { return &scans[i].found[given[i]] }
	for len(records) < b.Limit {
		next := -1
		for i, s := range scans {
			if given[i] < len(s.found) && (next < 0 || head(i).Time.Before(head(next).Time) != b.IsBackward) {
				next = i
			}
		}
		if next < 0 {
			break
		}
		records = append(records, *head(next))
		given[next]++
	}
	return records, given
}

// trim keeps one page in memory, and not one for each partition: more scans can only lessen what these give. Each keeps
// one record beyond that, where the next page begins.
func (b Browse) trim(scans []*scan) {
	_, given := b.merge(scans)
	for i, s := range scans {
		if kept := given[i] + 1; kept < len(s.found) {
			s.found = slices.Clone(s.found[:kept])
		}
	}
}
