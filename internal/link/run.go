package link

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	// changeTimeout is how long a change waits for a controller.
	changeTimeout = 15 * time.Second
	// The pause after a round that has failed doubles between these.
	minRetryPause = 20 * time.Millisecond
	maxRetryPause = time.Second
)

// run is one link on this broker, for as long as its addresses and limits stay the same.
type run struct {
	*Links
	started *metadata.Link
	source  *source
	copier  *copier

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// copyingGroups is held for a round of group offsets, and guards seenOffsets.
	copyingGroups sync.Mutex
	seenOffsets   map[groupPartition]seenOffset

	notesMu sync.Mutex
	notes   runNotes
}

// runNotes is what a link's status shows of the work that is not about one partition.
type runNotes struct {
	// Problems holds, by the kind of work, why its last round failed.
	Problems       map[string]string `cbor:"1,keyasint,omitempty"`
	Skipped        map[string]string `cbor:"2,keyasint,omitempty"`
	GroupsCopiedMs int64             `cbor:"3,keyasint,omitempty"`
}

func (l *Links) startRun(link *metadata.Link) *run {
	r := &run{Links: l, started: link, source: l.newSource(link), notes: runNotes{Problems: map[string]string{}}}
	r.ctx, r.cancel = context.WithCancel(l.ctx)
	r.copier = newCopier(r)
	r.running.Go(r.copier.tendForever)
	if link.Pair == nil {
		r.running.Go(func() { r.coordinate("following the topics", r.paced(r.followTopics)) })
		r.running.Go(func() { r.coordinate("copying the groups' offsets", r.paced(r.followGroups)) })
	} else {
		r.running.Go(r.askBeforeWriting)
		r.running.Go(func() { r.repeat("reading the peer's metadata", r.needsPeerImage, r.readPeerImage) })
		r.running.Go(func() { r.coordinate("coordinating the pair", r.playRole) })
		r.running.Go(func() { r.repeat("finishing the failover", r.hasCoordinatorsToAmend, r.amendCoordinators) })
	}
	return r
}

func (r *run) stop() {
	r.cancel()
	r.running.Wait()
	r.source.close()
	if r.started.Pair != nil {
		r.peer.Store(nil)
	}
}

func (r *run) isFor(link *metadata.Link) bool {
	was := r.started
	return link.ID == was.ID && link.Source == was.Source && link.BytesPerSecond == was.BytesPerSecond && maps.Equal(link.Client, was.Client)
}

// link returns the link as it is now, or was before it was deleted.
func (r *run) link() *metadata.Link { return r.linkIn(r.image()) }

func (r *run) linkIn(image *metadata.Image) *metadata.Link {
	if link := image.Link(r.started.Name); link != nil && link.ID == r.started.ID {
		return link
	}
	return r.started
}

func (r *run) change(ctx context.Context, req controller.LinkChange) (controller.LinkOutcome, error) {
	req.Name, req.ID = r.started.Name, r.started.ID
	return r.changeLink(ctx, req)
}

func (l *Links) changeLink(ctx context.Context, req controller.LinkChange) (controller.LinkOutcome, error) {
	if err := ctx.Err(); err != nil { // a round that has been cut short must not give a switchover up
		return controller.LinkOutcome{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	return l.member.ChangeLink(ctx, req)
}

// coordinate repeats a round whenever this broker is the coordinator.
func (r *run) coordinate(work string, round func(context.Context) error) {
	r.repeat(work, func(image *metadata.Image) bool {
		link := r.linkIn(image)
		return coordinatorOf(image) == r.NodeID && (link.Pair != nil || image.Role() == metadata.Primary && !link.Paused)
	}, round)
}

func coordinatorOf(image *metadata.Image) int32 {
	for b := range image.Brokers() {
		if b.Active() {
			return b.ID
		}
	}
	return metadata.NoLeader
}

// repeat runs round after round while isDue holds. A round is cut short when that ends, or the cluster's role changes.
func (r *run) repeat(work string, isDue func(*metadata.Image) bool, round func(context.Context) error) {
	for r.member.AwaitImage(r.ctx, isDue) == nil && r.ctx.Err() == nil {
		ctx, cancel := context.WithCancel(r.ctx)
		role := r.image().Role()
		r.running.Go(func() {
			_ = r.member.AwaitImage(ctx, func(image *metadata.Image) bool { return !isDue(image) || image.Role() != role })
			cancel()
		})
		for wait, workedAt := minRetryPause, time.Now(); ctx.Err() == nil; {
			err := round(ctx)
			if ctx.Err() == nil && (err == nil || time.Since(workedAt) > maxRetryPause) { // less is an election
				r.report(work, err)
			}
			if err == nil {
				wait, workedAt = minRetryPause, time.Now()
			} else if flow.Pause(ctx, wait) {
				wait = min(2*wait, maxRetryPause)
			}
		}
		r.note(func(n *runNotes) { delete(n.Problems, work) })
	}
}

// paced has a round of a topic link come every second and a half, and take no more than a third of the time.
func (r *run) paced(round func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		const interval = 1500 * time.Millisecond
		began, topics := time.Now(), r.link().Topics
		err := round(ctx)
		if err == nil {
			r.awaitFor(ctx, max(interval, min(2*time.Since(began), time.Minute)), func(image *metadata.Image) bool { return r.linkIn(image).Topics != topics })
		}
		return err
	}
}

// report notes how a round went, and logs the beginning and the end of trouble.
func (r *run) report(work string, err error) {
	r.note(func(n *runNotes) {
		_, wasFailing := n.Problems[work]
		if delete(n.Problems, work); err != nil {
			n.Problems[work] = err.Error()
		}
		switch {
		case err != nil && !wasFailing:
			r.Logger.Warn("a link is failing", "link", r.started.Name, "work", work, "error", err)
		case err == nil && wasFailing:
			r.Logger.Info("a link works again", "link", r.started.Name, "work", work)
		}
	})
}

func (r *run) note(edit func(*runNotes)) {
	r.notesMu.Lock()
	defer r.notesMu.Unlock()
	edit(&r.notes)
}

// mirrors returns the topics that the link is to copy now.
func (r *run) mirrors(image *metadata.Image) []*metadata.Topic {
	return slices.DeleteFunc(slices.Collect(image.Topics()), func(t *metadata.Topic) bool {
		link := image.LinkOf(t)
		return link == nil || link.ID != r.started.ID
	})
}
