package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/client"
)

// namedFailures is how many lines that are too long are named one by one.
const namedFailures = 10

// lineSender produces lines and accounts for each.
type lineSender struct {
	session    *session
	producer   *client.Sender
	format     *lineFormat
	sync       bool
	limitBytes int
	lines      int // read so far

	mu     sync.Mutex // guards the rest against the producer's callbacks
	failed int
	fatal  bool // a failure has come that later lines would meet too
}

func (l *lineSender) sendInput() error {
	s := l.session
	prompt := func() {}
	if isTerminal(s.command.InOrStdin()) {
		prompt = func() { fmt.Fprint(s.command.ErrOrStderr(), ">") }
	}
	progress := time.NewTicker(2 * time.Second)
	defer progress.Stop()
	var err error
	prompt()
	for blocks := readBlocks(s.command.InOrStdin(), l.limitBytes); blocks != nil && err == nil; {
		select {
		case block, ok := <-blocks:
			if !ok {
				blocks = nil
			} else if err = l.send(block); err == nil {
				prompt()
			}
		case <-progress.C:
			if s.watched() && !isTerminal(s.command.InOrStdin()) {
				s.noticef("%d lines read", l.lines)
			}
		case <-s.ctx.Done():
			if blocks = nil; !isTerminal(s.command.InOrStdin()) { // at a terminal, Ctrl-C is how input ends
				err = fmt.Errorf("interrupted after line %d", l.lines)
			}
		}
	}
	err = cmp.Or(err, l.producer.Flush(context.Background())) // bounded by the delivery timeout
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed > 0 {
		return errors.Join(err, fmt.Errorf("%d of %d lines were not stored", l.failed, l.lines))
	}
	return err
}

// sentBlock is the context of the records of some lines, by which one that fails is given its number.
type sentBlock struct {
	context.Context
	firstLine int
	records   []kgo.Record
}

func (l *lineSender) send(block lineBlock) error {
	if block.err != nil {
		return fmt.Errorf("line %d: %w", l.lines+1, block.err)
	}
	sent, now := &sentBlock{context.Background(), l.lines + 1, make([]kgo.Record, len(block.lines))}, time.Now()
	for i, line := range block.lines {
		record := &sent.records[i]
		if err := l.format.parse(line, record); err != nil {
			return fmt.Errorf("line %d: %w; it and the lines after it were not sent", l.lines+1, err)
		}
		l.lines++
		record.Context, record.Timestamp = sent, now
		if l.producer.Send(sent, record); l.sync {
			if err := cmp.Or(l.producer.Flush(sent), l.stopped(), l.session.ctx.Err()); err != nil {
				return err
			}
			now = time.Now()
		}
	}
	return l.stopped()
}

func (l *lineSender) stopped() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fatal {
		return fmt.Errorf("stopped reading after line %d", l.lines)
	}
	return nil
}

func (l *lineSender) answered(record *kgo.Record, err error) {
	if err == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	tooLarge := errors.Is(err, kerr.MessageTooLarge)
	if l.failed++; !tooLarge && l.fatal || tooLarge && l.failed > namedFailures {
		return
	}
	if !tooLarge {
		l.fatal = true
	} else {
		err = fmt.Errorf("its %d bytes are too many; a batch may have %d (see the topic's max.message.bytes, max.request.size and buffer.memory)", len(record.Key)+len(record.Value), l.limitBytes)
	}
	block := record.Context.(*sentBlock)
	for i := range block.records {
		if &block.records[i] == record {
			l.session.noticef("line %d was not stored: %v", block.firstLine+i, err)
		}
	}
}
