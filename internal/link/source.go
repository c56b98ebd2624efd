package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	// firstPatience is how long the first broker that is asked may take. It doubles with each that is too slow, so
	// that a silent one costs little and a large reply still gets through.
	firstPatience = 2 * time.Second
	sourceTimeout = 32 * time.Second
	// favorLimit is how long one broker is asked before another is. One that is cut off from its cluster goes on
	// answering, with what it last knew.
	favorLimit = time.Second
)

// source is the way to the other cluster of a link.
type source struct {
	*pool
	seeds []string

	mu        sync.Mutex
	brokers   []string // as it last advertised them, in order
	favorite  string   // the last that answered
	favoredAt time.Time
	patience  time.Duration
}

func (l *Links) newSource(link *metadata.Link) *source {
	s := &source{patience: firstPatience}
	for seed := range strings.SplitSeq(link.Source, ",") {
		s.seeds = append(s.seeds, strings.TrimSpace(seed))
	}
	var properties client.Properties
	for _, key := range slices.Sorted(maps.Keys(link.Client)) {
		properties = append(properties, client.Property{Key: key, Value: link.Client[key], Origin: "the link's source config", FromFile: true})
	}
	// The properties are read for each connection, so that a store that is renewed, or put in place late, is used.
	s.pool = newPool(func(ctx context.Context, address string) (net.Conn, error) {
		dial, err := client.LinkDialer(properties, l.Connect)
		if err != nil {
			return nil, err
		}
		return dial(ctx, address)
	})
	return s
}

func (s *source) learn(brokers []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.brokers = slices.Sorted(slices.Values(brokers))
}

// candidates returns every address, beginning with the favorite.
func (s *source) candidates() ([]string, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.brokers) > 0 && time.Since(s.favoredAt) > favorLimit {
		s.favorite, s.favoredAt = s.brokers[(slices.Index(s.brokers, s.favorite)+1)%len(s.brokers)], time.Now()
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.seeds, s.brokers))))
	first := max(0, slices.Index(all, s.favorite))
	return slices.Concat(all[first:], all[:first]), s.patience
}

// moveOn makes the broker after the favorite the next to be asked.
func (s *source) moveOn() {
	all, _ := s.candidates()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.favorite, s.favoredAt = all[1%len(all)], time.Now()
}

// any has ask try one broker after another, until one answers. Each gets extra beyond the usual patience.
func (s *source) any(ctx context.Context, extra time.Duration, ask func(context.Context, kmsg.Requestor) error) (first error) {
	all, patience := s.candidates()
	for _, address := range all {
		attempt, cancel := context.WithTimeout(ctx, patience+extra)
		err := ask(attempt, s.to(address))
		isSlow := attempt.Err() != nil
		cancel()
		if ctx.Err() == nil && !isRefusal(err) && err != nil {
			if isSlow {
				err, patience = errors.New("it does not answer"), min(2*patience, sourceTimeout)
			}
			if s.moveOn(); first == nil {
				first = fmt.Errorf("%s: %w", address, err)
			}
			continue
		}
		s.mu.Lock()
		s.favorite, s.patience = address, firstPatience
		s.mu.Unlock()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patience = patience
	return first
}

// isRefusal tells an answer that says no from a failure to get one.
func isRefusal(err error) bool {
	_, ok := errors.AsType[*kerr.Error](err)
	return ok
}

// askAny sends one of Kafka's requests to any broker.
func askAny[R kmsg.Response](ctx context.Context, s *source, req kmsg.Request) (typed R, err error) {
	err = s.any(ctx, 0, func(ctx context.Context, broker kmsg.Requestor) error {
		resp, err := broker.Request(ctx, req)
		if err == nil {
			typed = resp.(R)
		}
		return err
	})
	return typed, err
}

// askAt sends one to a given broker.
func askAt[R kmsg.Response](ctx context.Context, s *source, address string, req kmsg.Request) (typed R, err error) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	resp, err := s.to(address).Request(ctx, req)
	if err != nil {
		return typed, fmt.Errorf("%s: %w", address, err)
	}
	return resp.(R), nil
}
