package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

// A switchover has one writer at most, whatever crashes. The primary leaves Yielding either for Standby or back for
// Primary, and its controller allows only one of the two. The standby becomes Primary only on word of the first.

const (
	// settleWait is how long one round waits for partitions to settle or catch up.
	settleWait = 2 * time.Second
	// catchUpWait is how long a command waits for a copy to reach its source's end.
	catchUpWait = 30 * time.Second
)

// yieldLimit is how long a primary stays fenced for a standby that does not finish. It has room for the election
// after a silent crash.
func yieldLimit(image *metadata.Image) time.Duration {
	limit := 8 * time.Second
	for t := range image.Topics() {
		limit += time.Duration(t.NumPartitions()) * 200 * time.Microsecond
	}
	return limit
}

// attempt names a switchover to the primary.
type attempt struct {
	Generation int64         `cbor:"1,keyasint"`
	ID         protocol.UUID `cbor:"2,keyasint"`
}

// primaryEnds is where all of a primary's logs end, as of an entry of its metadata.
type primaryEnds struct {
	Index uint64     `cbor:"1,keyasint"`
	Ends  []standing `cbor:"2,keyasint"`
}

// switchover first lets the copy catch up while the primary still takes writes, which keeps the pause short.
func (r *run) switchover(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	link := r.link()
	switch pair := link.Pair; {
	case pair.Role == metadata.Primary:
		return noted("This cluster is the primary already."), nil
	case pair.Role == metadata.TakingOver || pair.Role == metadata.Demoting:
		if command.DryRun {
			return noted("A switchover is under way."), nil
		}
	case pair.Role != metadata.Standby:
		return report, errRole(pair, "A switchover is sent to the standby")
	case link.Paused:
		return report, protocol.Errorf(kerr.PolicyViolation, "The link is paused. Resume it first.")
	default:
		if err := r.rehearse(ctx, catchUpWait); err != nil {
			return report, fmt.Errorf("nothing was changed, since a switchover cannot succeed now: %w", err)
		}
		if command.DryRun {
			return noted("The copy keeps up with the primary, so a switchover would succeed. Nothing was changed."), nil
		}
		_ = r.syncCopies(ctx) // leaves less for the sync during the pause
		own, peer := r.link().Pair, r.primary(r.image())
		if peer == nil {
			return report, errNoPrimary
		}
		id := controller.NextAttempt(own.Attempt, peer.StandbyLink().Pair.Attempt, protocol.NewUUID())
		if err := r.begin(ctx, own, controller.PairStep{To: metadata.TakingOver, Attempt: id}); err != nil {
			return report, err
		}
	}
	began := time.Now()
	pair, err := r.awaitRole(ctx, metadata.Primary, metadata.Standby)
	if err == nil && pair.Role == metadata.Standby {
		err = fmt.Errorf("the switchover was given up, and the primary stays as it was: %s", pair.Failure)
	}
	return noted("This cluster is now the primary, and the other its standby. The switch took %v.", time.Since(began).Round(time.Millisecond)), err
}

// rehearse waits for the copy to have what the primary has committed now.
func (r *run) rehearse(ctx context.Context, limit time.Duration) error {
	ends, err := endsQuestion.ask(ctx, r.source, r.started, nothing{})
	if err != nil {
		return err
	}
	if err := r.checkNoneHalted(ctx, r.mirrors(r.image())); err != nil {
		return err
	}
	return r.catchUp(ctx, limit, ends, func(source, own replica.Standing) bool { return own.Committed.Offset >= source.Committed.Offset })
}

// catchUp waits until this cluster has the primary's topics, and each of its copies has reached the primary's log.
func (r *run) catchUp(ctx context.Context, limit time.Duration, ends primaryEnds, hasReached func(source, own replica.Standing) bool) error {
	if !r.awaitFor(ctx, limit, func(own *metadata.Image) bool {
		peer := r.primary(own)
		return peer != nil && peer.Index() >= ends.Index
	}) {
		return errNoPrimary
	}
	if err := r.followPrimary(ctx); err != nil {
		return err
	}
	sources := standings{}
	for _, s := range ends.Ends {
		sources[s.ID] = s.Standing
	}
	_, err := r.awaitStandings(ctx, limit, pairedTopics(r.image()), func(id protocol.PartitionID, own replica.Standing) error {
		if source, ok := sources[id]; ok && !hasReached(source, own) {
			return fmt.Errorf("its copy has offsets %d to %d, and the primary's log %d to %d", own.Start, own.Committed.Offset, source.Start, source.Committed.Offset)
		}
		return nil
	})
	return err
}

// ends answers a rehearsal, on the primary.
func (r *run) ends(ctx context.Context) (primaryEnds, error) {
	if role := r.image().Role(); !takesReads(role) {
		return primaryEnds{}, protocol.Errorf(kerr.PolicyViolation, "The other cluster is %s, and not the primary.", role)
	}
	if r.image().HasUnamended() {
		return primaryEnds{}, controller.ErrUnamended
	}
	return r.endsOnce(ctx, func(protocol.PartitionID, replica.Standing) error { return nil })
}

func (r *run) endsOnce(ctx context.Context, object func(protocol.PartitionID, replica.Standing) error) (primaryEnds, error) {
	image := r.image()
	all, err := r.awaitStandings(ctx, settleWait, pairedTopics(image), object)
	if err != nil {
		return primaryEnds{}, fmt.Errorf("at the primary, %w", err)
	}
	ends := primaryEnds{Index: image.Index()}
	for id, s := range all {
		ends.Ends = append(ends.Ends, standing{id, s})
	}
	return ends, nil
}

// obeyPeer takes a step of a switchover on the primary.
func (r *run) obeyPeer(ctx context.Context, a attempt, from, to metadata.Role) error {
	_, err := r.change(ctx, controller.LinkChange{Step: &controller.PairStep{From: from, To: to, Generation: a.Generation, Attempt: a.ID}})
	return err
}

// yield fences the primary, lets the writes that it has accepted commit, and returns the ends that are then final.
func (r *run) yield(ctx context.Context, a attempt) (primaryEnds, error) {
	if err := r.obeyPeer(ctx, a, metadata.Primary, metadata.Yielding); err != nil {
		return primaryEnds{}, err
	}
	// Should the fence be lifted meanwhile, these ends are not final. The demotion is then refused.
	return r.endsOnce(ctx, isSettled)
}

// watchYield lifts the fence once the standby has given up, or has taken too long.
func (r *run) watchYield(ctx context.Context, pair *metadata.Pair) error {
	const interval = 200 * time.Millisecond
	limit := yieldLimit(r.image())
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	failure := fmt.Sprintf("the standby did not take over within %v", limit.Round(time.Second))
	for flow.Pause(waiting, interval) {
		if peer, err := r.greet(waiting); err != nil {
			continue
		} else if r.isSupersededBy(peer) {
			return r.stepDownFor(ctx, peer)
		} else if other := peer.Link.Pair; other.Role == metadata.Standby && other.Attempt == pair.Attempt {
			failure = other.Failure
			break
		}
	}
	return r.step(ctx, pair, controller.PairStep{To: metadata.Primary, Failure: failure})
}

// takeOver can be given up at any point, since it has not asked the primary to stand by.
func (r *run) takeOver(ctx context.Context, pair *metadata.Pair) error {
	trying, cancel := context.WithTimeout(ctx, yieldLimit(r.image())-time.Second)
	defer cancel()
	var cause error
	for {
		ends, err := yieldQuestion.ask(trying, r.source, r.started, attempt{pair.Generation, pair.Attempt})
		if err == nil {
			err = r.catchUp(trying, settleWait, ends, isSame)
		}
		if err == nil {
			err = r.syncCopies(trying)
		}
		if err == nil {
			return r.step(ctx, pair, controller.PairStep{To: metadata.Demoting})
		}
		if cause == nil || trying.Err() == nil {
			cause = err
		}
		if isFinal(err) || !flow.Pause(trying, minRetryPause) {
			return r.step(ctx, pair, controller.PairStep{To: metadata.Standby, Failure: cause.Error()})
		}
	}
}

func isSame(source, own replica.Standing) bool {
	isEmpty := source.Start == source.End || own.Start == own.End
	return own.IsSettled && own.Start >= source.Start && own.End == source.End && (isEmpty || own.LastEpoch == source.LastEpoch)
}

// isFinal reports whether the peer has said that it does not yield to this attempt, and never will.
func isFinal(err error) bool {
	return errors.Is(err, kerr.InvalidUpdateVersion) || errors.Is(err, kerr.ResourceNotFound)
}

// demotePeer cannot be given up without an answer: the peer may be standing by already.
func (r *run) demotePeer(ctx context.Context, pair *metadata.Pair) error {
	_, err := demoteQuestion.ask(ctx, r.source, r.started, attempt{pair.Generation, pair.Attempt})
	switch {
	case err == nil:
		return r.step(ctx, pair, controller.PairStep{To: metadata.Primary})
	case isFinal(err):
		return r.step(ctx, pair, controller.PairStep{To: metadata.Standby, Failure: "the primary had stopped waiting"})
	}
	return fmt.Errorf("%w; if the primary is gone for good, fail over", err)
}
