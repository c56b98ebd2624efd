package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

// quietTime is how long the source's end offsets must stand still. A topic link cannot fence its source.
const quietTime = time.Second

// promote makes mirrors of a topic link into topics that are written here.
func (r *run) promote(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	var mirrors []*metadata.Topic
	var active []string
	if command.Force {
		mirrors, err = r.chosen(command)
	} else if mirrors, active, err = r.drain(ctx, command); err != nil {
		err = fmt.Errorf("nothing was promoted, and only --force takes the copies as they are: %w", err)
	}
	if err != nil || len(mirrors) == 0 {
		return noted("The link has no mirror to promote."), err
	}
	all, err := r.endCopies(ctx, mirrors)
	if err != nil {
		return report, err
	}
	for _, t := range mirrors {
		report.Ends = append(report.Ends, endsOf(t, all.forksOf(t).Forks, all)...)
	}
	report.Notes = []string{fmt.Sprintf("Promoted topics: %d. They take writes now.", len(mirrors))}
	if len(active) > 0 {
		report.Notes = append(report.Notes, "These groups still have members at the source. Their offsets follow until they commit here: "+strings.Join(active, ", ")+".")
	}
	// Whatever this leaves open, the partition's leader aborts as an orphan.
	if endings, torn, err := r.planTransactions(ctx, mirrors); err == nil {
		report.Torn, err = torn, r.abortCopied(ctx, endings, all)
		if err != nil {
			report.Notes = append(report.Notes, fmt.Sprintf("The open transactions will be aborted later: %v.", err))
		}
	}
	return report, nil
}

// endCopies promotes mirrors, and returns their standings as of that moment.
func (r *run) endCopies(ctx context.Context, mirrors []*metadata.Topic) (standings, error) {
	all := r.standingsOf(ctx, r.image(), mirrors)
	store := func() error {
		var forks []controller.TopicForks
		for _, t := range mirrors {
			forks = append(forks, all.forksOf(t))
		}
		_, err := r.change(ctx, controller.LinkChange{Promote: forks})
		return err
	}
	if err := store(); err != nil {
		return nil, err
	}
	// A copy grows until its leader hears of the promotion, which begins a leader epoch.
	later, _ := r.awaitStandings(ctx, settleWait, mirrors, func(_ protocol.PartitionID, s replica.Standing) error {
		if s.Committed.Offset < s.Inherited.Offset {
			return errors.New("its copy is not committed")
		}
		return nil
	})
	hasGrown := false
	for id, s := range later {
		if before, ok := all[id]; ok && s.LeaderEpoch == controller.JumpEpoch(before.LeaderEpoch) && s.Inherited != before.Committed {
			before.End, before.Committed = s.Inherited.Offset, s.Inherited
			all[id], hasGrown = before, true
		}
	}
	if hasGrown {
		if err := store(); err != nil {
			return nil, fmt.Errorf("the topics are promoted, but where their copies ended could not be stored: %w", err)
		}
	}
	return all, nil
}

// abortCopied aborts those of the open transactions that came from the source, and not from a producer that has begun
// to write here.
func (r *run) abortCopied(ctx context.Context, endings []ending, before standings) error {
	var copied []ending
	for _, e := range endings {
		if e.FirstOffset < before[e.ID].End {
			copied = append(copied, e)
		}
	}
	if copied == nil {
		return nil
	}
	_, err := markersTask.askAll(ctx, r.Links, r.image(), copied)
	return err
}

// drain returns the chosen mirrors once they, and the groups' offsets in them, have all that the source has.
func (r *run) drain(ctx context.Context, command admin.LinkCommand) (mirrors []*metadata.Topic, active []string, err error) {
	if r.link().Paused {
		return nil, nil, errors.New("the link is paused")
	}
	if err := r.followTopics(ctx); err != nil {
		return nil, nil, err
	}
	if mirrors, err = r.chosen(command); err != nil || len(mirrors) == 0 {
		return nil, nil, err
	}
	if err := r.checkNoneHalted(ctx, mirrors); err != nil {
		return nil, nil, err
	}
	began := time.Now()
	ends, err := r.sourceEnds(ctx, mirrors)
	if err != nil {
		return nil, nil, err
	}
	if _, err := r.awaitStandings(ctx, catchUpWait, mirrors, func(id protocol.PartitionID, s replica.Standing) error {
		if s.Committed.Offset < ends[id] {
			return fmt.Errorf("its copy ends at offset %d, and the source's log at %d", s.Committed.Offset, ends[id])
		}
		return nil
	}); err != nil {
		return nil, nil, err
	}
	if active, err = r.copyGroups(ctx); err != nil {
		return nil, nil, fmt.Errorf("the groups' offsets cannot be copied: %w", err)
	}
	flow.Pause(ctx, quietTime-time.Since(began))
	later, err := r.sourceEnds(ctx, mirrors)
	if err != nil {
		return nil, nil, err
	}
	if !maps.Equal(ends, later) {
		return nil, nil, r.standingsOf(ctx, r.image(), mirrors).check(mirrors, func(id protocol.PartitionID, _ replica.Standing) error {
			if ends[id] != later[id] {
				return errors.New("it is still written to at the source; stop its producers")
			}
			return nil
		})
	}
	endings, _, err := r.planTransactions(ctx, mirrors)
	if err == nil && len(endings) > 0 {
		err = fmt.Errorf("producer %d has a transaction open at the source; wait for it to end", endings[0].ProducerID)
	}
	return mirrors, active, err
}
