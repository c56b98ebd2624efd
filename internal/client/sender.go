package client

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Sender is a producer that tells one function of every record's outcome.
type Sender struct {
	*kgo.Client
	answered   func(*kgo.Record, error)
	unanswered sync.WaitGroup
}

// NewSender wraps a producer. done is called for one record at a time.
func NewSender(producer *kgo.Client, done func(*kgo.Record, error)) *Sender {
	s := &Sender{Client: producer}
	s.answered = func(record *kgo.Record, err error) {
		defer s.unanswered.Done()
		done(record, err)
	}
	return s
}

// Send queues a record. It may not be called during a Flush.
func (s *Sender) Send(ctx context.Context, record *kgo.Record) {
	s.unanswered.Add(1)
	s.Produce(ctx, record, s.answered)
}

// Flush returns nil once every outcome has been told. franz-go's own does not wait for the records that it refuses at
// once, which would then pass for stored.
func (s *Sender) Flush(ctx context.Context) error {
	if err := s.Client.Flush(ctx); err != nil {
		return err
	}
	s.unanswered.Wait()
	return nil
}
