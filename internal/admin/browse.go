package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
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
	deadline, turns, errs := time.Now().Add(browsePatience), make(chan struct{}, browseReaders), make([]error, len(scans))
	var running sync.WaitGroup
	var mu sync.Mutex
	finished := make([]*scan, len(scans)) // in the order of scans, which decides between equal times
	for i, s := range scans {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			errs[i] = s.run(ctx, deadline)
			mu.Lock()
			defer mu.Unlock()
			finished[i] = s
			b.trim(slices.DeleteFunc(slices.Clone(finished), func(s *scan) bool { return s == nil }))
		})
	}
	running.Wait()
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

// scan is a Browse in one partition.
type scan struct {
	*Browse
	client    *client.Client
	topic     *Topic
	partition int32

	start, end int64
	// at is where to go on after the last record that was found.
	at      int64
	found   []Record // in the direction of reading
	scanned int
}

func (s *scan) resolve(offset int64) int64 {
	if offset == Latest {
		return s.end
	}
	return min(max(offset, s.start), s.end)
}

func (s *scan) isDone() bool {
	return s.IsBackward && s.at <= s.start || !s.IsBackward && s.at >= s.end
}

// run takes at least one step, so that every page makes progress.
func (s *scan) run(ctx context.Context, deadline time.Time) error {
	for window := int64(s.Limit); !s.isDone() && len(s.found) < s.Limit; {
		if !s.IsBackward {
			matches, next, err := s.fetch(ctx, s.at, s.end)
			if err != nil {
				return err
			}
			s.found, s.at = append(s.found, matches...), next
		} else if fetches, err := s.stepBack(ctx, window); err != nil {
			return err
		} else if fetches <= 2 {
			window *= 4
		} else if fetches > 8 {
			window = max(window/4, 1)
		}
		if time.Now().After(deadline) {
			break
		}
	}
	return nil
}

// stepBack reads the window of offsets that ends at s.at. A log can only be read forward.
func (s *scan) stepBack(ctx context.Context, window int64) (fetches int, err error) {
	var kept []Record
	from := max(s.at-window, s.start)
	resume := from
	for offset := from; offset < s.at; fetches++ {
		var matches []Record
		if matches, offset, err = s.fetch(ctx, offset, s.at); err != nil {
			return 0, err
		}
		if kept = append(kept, matches...); len(kept) > s.Limit {
			kept = slices.Delete(kept, 0, len(kept)-s.Limit)
			resume = kept[0].Offset
		}
	}
	slices.Reverse(kept)
	s.found, s.at = append(s.found, kept...), resume
	return fetches, nil
}

// fetch returns matches from an offset on and below a limit, at most a page of them, and the offset to go on from.
func (s *scan) fetch(ctx context.Context, offset, limit int64) (matches []Record, next int64, err error) {
	records, next, err := s.fetchRecords(ctx, offset)
	if err != nil {
		return nil, 0, fmt.Errorf("cannot read %s-%d at offset %d: %w", s.topic.Name, s.partition, offset, err)
	}
	wanted := bytes.ToLower([]byte(s.Contains))
	for _, r := range records {
		if r.Offset >= limit || len(matches) == s.Limit && !s.IsBackward {
			return matches, min(r.Offset, limit), nil
		}
		if s.scanned++; len(wanted) == 0 || contains(r, wanted) {
			matches = append(matches, s.cut(r))
		}
	}
	if next <= offset { // nothing is stored from here on
		next = limit
	}
	return matches, min(next, limit), nil
}

func (s *scan) fetchRecords(ctx context.Context, offset int64) (records []*kgo.Record, next int64, err error) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = s.partition, offset, fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.Topics = fetchBytes, []kmsg.FetchRequestTopic{{Topic: s.topic.Name, TopicID: s.topic.id, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, Topic: s.topic.Name, Partition: s.partition}
	if !s.WithUncommitted {
		req.IsolationLevel, options.IsolationLevel = 1, kgo.ReadCommitted()
	}
	resp, err := req.RequestWith(ctx, s.client.Broker(int(s.topic.Partitions[s.partition].Leader)))
	if err == nil {
		err = client.Refusal(resp.ErrorCode, nil)
	}
	if err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, offset, err
	}
	fetched, next := kgo.ProcessFetchPartition(options, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched.Records, next, fetched.Err
}

func contains(r *kgo.Record, lowered []byte) bool {
	has := func(field []byte) bool { return bytes.Contains(bytes.ToLower(field), lowered) }
	return has(r.Key) || has(r.Value) || slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool { return has([]byte(h.Key)) || has(h.Value) })
}

// cut copies what is kept of a record, so that the fetch's memory can go.
func (s *scan) cut(r *kgo.Record) Record {
	field := func(all []byte, maxBytes int) Field {
		return Field{Bytes: bytes.Clone(all[:min(len(all), maxBytes)]), SizeBytes: len(all)}
	}
	kept := Record{Partition: r.Partition, Offset: r.Offset, Time: r.Timestamp, Key: field(r.Key, s.MaxFieldBytes), Value: field(r.Value, s.MaxFieldBytes)}
	const overheadBytes = 64 // of a header, however short
	for room := s.MaxFieldBytes; room > 0 && len(kept.Headers) < len(r.Headers); {
		h := r.Headers[len(kept.Headers)]
		kept.Headers = append(kept.Headers, Header{Name: field([]byte(h.Key), room), Value: field(h.Value, room)})
		room -= overheadBytes + len(h.Key) + len(h.Value)
	}
	kept.OmittedHeaders = len(r.Headers) - len(kept.Headers)
	return kept
}
