package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// This file holds how a copy halts, and how an operator has it go on.

// halt is why a copy cannot go on without giving something up. It is stored nowhere: the copy keeps asking, and the
// source's answer shows it again to any later leader.
type halt struct {
	reason string
	// goOn gives that up, if it concerns this partition alone.
	goOn func() error
	// isReplaced says that the source has another topic of the name.
	isReplaced bool
}

func (h *halt) Error() string { return h.reason }

func (p *partitionCopy) diverged(end int64, shared isr.EpochEnd) error {
	return &halt{
		reason: fmt.Sprintf("the source has lost the records that this copy holds from offset %d to %d. Resume with --accept-loss to drop them here too",
			isr.TruncationPoint(p.partition.Log(), shared), end),
		goOn: func() error { return p.partition.TruncateCopy(end, shared) },
	}
}

func (p *partitionCopy) needsBounds(isPaused bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return isPaused || p.outside != nil
}

// takeBounds explains an OFFSET_OUT_OF_RANGE, if there was one.
func (p *partitionCopy) takeBounds(source bounds) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if source.err != nil {
		p.copier.isLost.Store(true)
		return
	}
	p.observe(source.end)
	at := p.outside
	if p.outside = nil; at == nil {
		return
	}
	restart := func() error { return p.partition.RestartCopy(at.Offset, source.start) }
	switch isNew := at.LastEpoch < 0 && p.partition.Log().StartOffset() == at.Offset; {
	case at.Offset >= source.start && at.Offset <= source.end:
		p.copier.lose() // it was a deposed leader that did not know the copy's last epoch
	case isNew, at.Offset < source.start && p.copier.started.Pair != nil:
		// Nobody reads a standby, and it would have deleted the missed records too.
		p.sourceStart = source.start
		p.setTrouble(errors.Join(restart(), errNotStarted))
		p.loop.refetch(p)
	case at.Offset < source.start:
		p.setTrouble(&halt{goOn: restart, reason: fmt.Sprintf(
			"the source has deleted offsets %d to %d before they were copied. Resume with --accept-loss to drop this copy's records and go on from there",
			at.Offset, source.start)})
	default:
		p.setTrouble(p.diverged(at.Offset, isr.EpochEnd{Epoch: at.LastEpoch, EndOffset: source.end}))
	}
}

// refetch ends a partition's back-off. The loop may be nil.
func (l *loop) refetch(p *partitionCopy) {
	if l != nil {
		l.Add(p.original.PartitionID, p)
	}
}

// halted returns why the copy waits for an operator, or nil.
func (p *partitionCopy) halted() *halt {
	p.mu.Lock()
	defer p.mu.Unlock()
	h, _ := errors.AsType[*halt](p.trouble)
	return h
}

// acceptLoss has a halted copy go on.
func (p *partitionCopy) acceptLoss(h *halt) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := h.goOn(); err != nil {
		return err
	}
	p.copier.Logger.Warn("a mirror goes on after a loss", "link", p.copier.started.Name, "partition", p.partition.Name().String())
	p.trouble, p.sourceStart = errNotStarted, 0
	return nil
}

type acceptRequest struct {
	Link   string          `cbor:"1,keyasint"`
	Topics []protocol.UUID `cbor:"2,keyasint"`
}

type accepted struct {
	Partitions int `cbor:"1,keyasint"`
	// Replaced are the mirrors whose sources have been made again.
	Replaced []protocol.UUID `cbor:"2,keyasint,omitempty"`
}

func (r *run) resume(ctx context.Context, command admin.LinkCommand) (admin.LinkReport, error) {
	report := noted("Resumed link %s.", r.started.Name)
	mirrors, err := r.chosen(command)
	if err != nil {
		return report, err
	}
	if _, err := r.change(ctx, controller.LinkChange{Alter: &controller.LinkAlteration{Paused: new(false)}}); err != nil {
		return report, err
	}
	if !command.AcceptLoss {
		if err := r.checkNoneHalted(ctx, mirrors); err != nil {
			report.Notes = append(report.Notes, err.Error()+".")
		}
		return report, nil
	}
	results, err := acceptLossTask.askAll(ctx, r.Links, r.image(), acceptRequest{r.started.Name, idsOf(mirrors)})
	var all accepted
	for _, result := range results {
		all.Partitions, all.Replaced = all.Partitions+result.Partitions, append(all.Replaced, result.Replaced...)
	}
	if all.Replaced != nil {
		_, dropErr := r.change(ctx, controller.LinkChange{Drop: all.Replaced})
		err = errors.Join(err, dropErr)
	}
	report.Notes = append(report.Notes, fmt.Sprintf("Halted partitions that go on: %d.", all.Partitions))
	return report, err
}

func (w worker) acceptLoss(req acceptRequest) (done accepted, err error) {
	r, err := w.runOf(w.ctx, req.Link)
	if err != nil {
		return done, err
	}
	for _, p := range r.copier.all() {
		switch h, id := p.halted(), p.partition.ID().TopicID; {
		case h == nil || !slices.Contains(req.Topics, id):
		case h.isReplaced:
			done.Partitions, done.Replaced = done.Partitions+1, append(done.Replaced, id)
		case h.goOn != nil:
			done.Partitions, err = done.Partitions+1, errors.Join(err, p.acceptLoss(h))
		}
	}
	return done, err
}

// checkNoneHalted returns why one of the topics has halted, if any has.
func (r *run) checkNoneHalted(ctx context.Context, topics []*metadata.Topic) error {
	image, isAsked := r.image(), map[string]bool{}
	for _, t := range topics {
		isAsked[t.Name] = true
	}
	for _, m := range r.describe(ctx, image, r.linkIn(image)).Mirrors {
		for _, p := range m.Partitions {
			if p.Halted != "" && isAsked[m.Topic] {
				return fmt.Errorf("%s-%d has halted: %s", m.Topic, p.Partition, p.Halted)
			}
		}
	}
	return nil
}
