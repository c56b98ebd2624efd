package link

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	// watchInterval is how often a primary asks its peer whether it has been superseded.
	watchInterval = time.Second
	// startPatience is how long a primary that starts holds its writes for a peer that is silent.
	startPatience = 4 * time.Second
)

// playRole is one round of a pair's coordinator.
func (r *run) playRole(ctx context.Context) error {
	image := r.image()
	switch pair := r.linkIn(image).Pair; pair.Role {
	case metadata.Primary, metadata.Superseded:
		err := errors.Join(r.expireSalvage(ctx, image), r.watchPeer(ctx))
		if err == nil {
			flow.Pause(ctx, watchInterval)
		}
		return err
	case metadata.Standby:
		return r.standBy(ctx, image)
	case metadata.Yielding:
		return r.watchYield(ctx, pair)
	case metadata.TakingOver:
		return r.takeOver(ctx, pair)
	case metadata.Demoting:
		return r.demotePeer(ctx, pair)
	case metadata.FailingOver:
		return r.failOver(ctx, pair)
	case metadata.Recovering:
		return r.recover(ctx, pair)
	case metadata.Salvaging:
		return r.salvageTails(ctx, pair)
	default:
		return r.cutTails(ctx, pair)
	}
}

// step leaves the role that pair has.
func (r *run) step(ctx context.Context, pair *metadata.Pair, step controller.PairStep) error {
	if step.From, step.Generation = pair.Role, pair.Generation; step.Attempt.IsZero() {
		step.Attempt = pair.Attempt
	}
	_, err := r.change(ctx, controller.LinkChange{Step: &step})
	return err
}

// watchPeer has a primary step down if its peer has failed over.
func (r *run) watchPeer(ctx context.Context) error {
	peer, err := r.greet(ctx)
	if err != nil {
		return err
	}
	return errors.Join(r.stepDownFor(ctx, peer), r.notePeerBrokers(ctx, peer.Brokers))
}

func (r *run) isSupersededBy(peer hello) bool {
	pair, other := r.link().Pair, peer.Link.Pair
	// A failover cannot be called off, so it counts from its first step.
	return takesReads(pair.Role) && (other.Generation > pair.Generation || other.Generation == pair.Generation && other.Role == metadata.FailingOver)
}

func (r *run) stepDownFor(ctx context.Context, peer hello) error {
	if pair := r.link().Pair; r.isSupersededBy(peer) {
		return r.step(ctx, pair, controller.PairStep{To: metadata.Superseded, Failure: "its standby has failed over"})
	}
	return nil
}

func (r *run) notePeerBrokers(ctx context.Context, ids []int32) error {
	if len(ids) == 0 || slices.Equal(ids, r.link().Pair.PeerBrokers) {
		return nil
	}
	_, err := r.change(ctx, controller.LinkChange{PeerBrokers: ids})
	return err
}

// askBeforeWriting ends the hold of a primary that has just started.
func (r *run) askBeforeWriting() {
	if !r.isHeld.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, startPatience)
	defer cancel()
	peer, err := r.greet(ctx)
	for err != nil && !errors.Is(err, errUnlinked) && flow.Pause(ctx, watchInterval/10) { // the line may come up a moment after this broker
		peer, err = r.greet(ctx)
	}
	if err == nil {
		for r.isSupersededBy(peer) && r.ctx.Err() == nil {
			if r.stepDownFor(r.ctx, peer) != nil {
				flow.Pause(r.ctx, maxRetryPause)
			}
		}
	} else if r.ctx.Err() == nil {
		r.Logger.Warn("taking writes without word from the standby; if that has failed over, there are two writers", "link", r.started.Name, "error", err)
	}
	if r.ctx.Err() == nil {
		r.hold(false)
		r.member.Recheck()
	}
}

// standBy follows the primary's image, and waits for the next.
func (r *run) standBy(ctx context.Context, image *metadata.Image) error {
	peer := r.peer.Load()
	if err := r.expireSalvage(ctx, image); err != nil {
		return err
	}
	if !r.linkIn(image).Paused {
		if err := r.followPrimary(ctx); err != nil && !errors.Is(err, errNoPrimary) {
			return err
		}
	}
	flow.Pause(ctx, minTendPause)
	r.awaitFor(ctx, time.Minute, func(now *metadata.Image) bool { return now != image || r.peer.Load() != peer })
	return nil
}

func (r *run) followPrimary(ctx context.Context) error {
	image := r.image()
	peer := r.primary(image)
	if peer == nil || image.StandbyLink() == nil {
		return errNoPrimary
	}
	var outcome controller.LinkOutcome
	var err error
	if following := controller.Differences(image, peer.Image); following != nil {
		outcome, err = r.change(ctx, controller.LinkChange{Follow: following})
	}
	if r.note(func(n *runNotes) { n.Skipped = outcome.Skipped }); err == nil && len(outcome.Skipped) > 0 {
		err = errors.New("some of the primary's topics cannot be made here")
	}
	return errors.Join(err, r.notePeerBrokers(ctx, helloOf(peer.Image, "").Brokers))
}

func (r *run) expireSalvage(ctx context.Context, image *metadata.Image) error {
	expired := controller.ExpiredSalvage(image, time.Now())
	if expired == nil {
		return nil
	}
	_, err := r.change(ctx, controller.LinkChange{Drop: expired})
	return err
}

// pairedTopics returns those that both clusters of a pair hold.
func pairedTopics(image *metadata.Image) []*metadata.Topic {
	return slices.DeleteFunc(slices.Collect(image.Topics()), func(t *metadata.Topic) bool { return t.Salvage != nil })
}
