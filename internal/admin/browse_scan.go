package admin

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
)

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
	records, next, err := Fetch{Partition: s.partition, Offset: offset, MaxBytes: fetchBytes, WithUncommitted: s.WithUncommitted}.From(ctx, s.client, s.topic)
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
