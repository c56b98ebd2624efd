package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
)

// tail is what a superseded primary's partition holds beyond what the new primary copied.
type tail struct {
	ID    protocol.PartitionID `cbor:"1,keyasint"`
	Start int64                `cbor:"2,keyasint"`
	End   int64                `cbor:"3,keyasint"`
}

func (r *run) failback(ctx context.Context, command admin.LinkCommand) (report admin.LinkReport, err error) {
	if takesReads(r.link().Pair.Role) {
		if err := r.watchPeer(ctx); err != nil {
			return report, fmt.Errorf("the other cluster cannot be asked whether it has failed over: %w", err)
		}
	}
	switch pair := r.link().Pair; pair.Role {
	case metadata.Standby:
		return noted("This cluster is the standby already."), nil
	case metadata.Salvaging, metadata.Cutting:
		if report = noted("A failback was under way."); command.DryRun {
			return report, nil
		}
	case metadata.Superseded:
		if report, err = r.previewFailback(ctx); err != nil || command.DryRun {
			report.Notes = append(report.Notes, "A failback would salvage these records, and make this cluster the standby. Nothing was changed.")
			return report, err
		}
		if err := r.begin(ctx, pair, controller.PairStep{To: metadata.Salvaging}); err != nil {
			return report, err
		}
	default:
		return report, errRole(pair, "A failback is sent to the former primary, after its standby has failed over")
	}
	if _, err = r.awaitRole(ctx, metadata.Standby); err != nil {
		return report, err
	}
	report.Notes = append(report.Notes, "This cluster is now the standby. klamm link salvage lists what it has kept.")
	if err := r.rehearse(ctx, settleWait); err != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("Its copy has yet to catch up (%v). Until klamm link status shows no lag, "+
			"a failover may find the groups' offsets and compacted topics empty.", err))
	}
	return report, nil
}

func (r *run) previewFailback(ctx context.Context) (report admin.LinkReport, err error) {
	plan, err := r.planFailback(ctx)
	if err != nil {
		return report, err
	}
	tails, err := r.findTails(ctx, plan)
	for _, t := range tails {
		name := plan.image.TopicByID(t.ID.TopicID).Name
		report.Tails = append(report.Tails, admin.OffsetRange{Topic: name, Partition: t.ID.Partition, Start: t.Start, End: t.End})
	}
	for _, id := range plan.unknown {
		report.Notes = append(report.Notes, fmt.Sprintf("The primary does not have the topic %s, so all of it is salvaged.", plan.image.TopicByID(id).Name))
	}
	return report, err
}

// failbackPlan sets this cluster's topics against the new primary's.
type failbackPlan struct {
	image      *metadata.Image
	generation int64 // the primary's
	shared     []*metadata.Topic
	forks      []controller.TopicForks
	unknown    []protocol.UUID
}

func (r *run) planFailback(ctx context.Context) (*failbackPlan, error) {
	var peer *peerImage
	if !r.awaitFor(ctx, recoverLimit, func(own *metadata.Image) bool {
		peer = r.primary(own)
		return peer != nil && generationOf(peer.Image) > generationOf(own)
	}) {
		return nil, errNoPrimary
	}
	plan := &failbackPlan{image: r.image(), generation: generationOf(peer.Image)}
	for b := range plan.image.Brokers() {
		// One that came back later would still have its tails.
		if b.Fenced {
			return nil, protocol.Errorf(kerr.PolicyViolation, "A failback needs every broker. Start broker %d, or unregister it.", b.ID)
		}
	}
	for _, t := range pairedTopics(plan.image) {
		if source := peer.TopicByID(t.ID); source != nil && source.Salvage == nil {
			plan.shared, plan.forks = append(plan.shared, t), append(plan.forks, controller.TopicForks{TopicID: t.ID, Forks: source.Forks})
		} else if !protocol.IsInternalTopic(t.Name) {
			plan.unknown = append(plan.unknown, t.ID)
		}
	}
	return plan, nil
}

// findTails leaves out the internal topics, whose tails mean nothing without their coordinators.
func (r *run) findTails(ctx context.Context, plan *failbackPlan) ([]tail, error) {
	if _, err := r.awaitStandings(ctx, recoverLimit, plan.shared, isSettled); err != nil {
		return nil, err
	}
	results, err := tailsTask.askAll(ctx, r.Links, r.image(), plan.forks)
	var tails []tail
	missing := 0
	for _, t := range plan.shared {
		missing += int(t.NumPartitions())
	}
	for _, found := range results {
		tails, missing = append(tails, found.Tails...), missing-found.Checked
	}
	if err == nil && missing != 0 {
		err = errors.New("a partition's leader has just changed")
	}
	slices.SortFunc(tails, func(a, b tail) int {
		return cmp.Or(cmp.Compare(plan.image.TopicByID(a.ID.TopicID).Name, plan.image.TopicByID(b.ID.TopicID).Name), cmp.Compare(a.ID.Partition, b.ID.Partition))
	})
	return tails, err
}

type tailsFound struct {
	Checked int    `cbor:"1,keyasint"`
	Tails   []tail `cbor:"2,keyasint,omitempty"`
}

func forkAt(topic controller.TopicForks, index int32) metadata.Fork {
	if int(index) < len(topic.Forks) {
		return topic.Forks[index]
	}
	return metadata.UnknownFork
}

func (w worker) tails(topics []controller.TopicForks) (found tailsFound, _ error) {
	for _, topic := range topics {
		for _, p := range w.led(topic.TopicID) {
			s, err := p.Standing()
			if err != nil {
				return found, err
			}
			found.Checked++
			if start := max(s.Start, p.TailStart(forkAt(topic, p.ID().Partition))); start < s.End && !protocol.IsInternalTopic(p.Name().Topic) {
				found.Tails = append(found.Tails, tail{p.ID(), start, s.End})
			}
		}
	}
	return found, nil
}

// salvageTails copies each tail to a salvage topic, at its own offsets, so that a second try goes on where one ended.
func (r *run) salvageTails(ctx context.Context, pair *metadata.Pair) error {
	plan, err := r.planFailback(ctx)
	if err != nil {
		return err
	}
	tails, err := r.findTails(ctx, plan)
	if err != nil {
		return err
	}
	if len(tails) > 0 {
		var ids []protocol.UUID
		for _, t := range tails {
			ids = append(ids, t.ID.TopicID)
		}
		if _, err := r.change(ctx, controller.LinkChange{SalvageTails: slices.Compact(ids)}); err != nil {
			return err
		}
		if err := r.copyTails(ctx, tails); err != nil {
			return err
		}
	}
	return r.step(ctx, pair, controller.PairStep{To: metadata.Cutting, Unknown: plan.unknown})
}

func (r *run) copyTails(ctx context.Context, tails []tail) error {
	keepers, wanted := controller.TailSalvage(r.image()), map[protocol.PartitionID]int64{}
	var topics []*metadata.Topic
	for _, t := range keepers {
		topics = append(topics, t)
	}
	kept, err := r.awaitStandings(ctx, recoverLimit, topics, isSettled)
	if err != nil {
		return err
	}
	errs := make([]error, len(tails))
	for _, t := range tails {
		if keepers[t.ID.TopicID] == nil {
			return errors.New("a salvage topic has been deleted")
		}
		wanted[protocol.PartitionID{TopicID: keepers[t.ID.TopicID].ID, Partition: t.ID.Partition}] = t.End
	}
	flow.InParallel(parallelism, tails, func(i int, t tail) {
		to := protocol.PartitionID{TopicID: keepers[t.ID.TopicID].ID, Partition: t.ID.Partition}
		for end := kept[to].End; end < t.End && errs[i] == nil; {
			var read admin.LogRead
			if read, errs[i] = r.readLog(ctx, t.ID, max(end, t.Start)); errs[i] == nil {
				end, errs[i] = appendTask.askLeader(ctx, r.Links, to, appendRequest{to, end, read.Batches})
			}
		}
	})
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	_, err = r.awaitStandings(ctx, recoverLimit, topics, func(id protocol.PartitionID, s replica.Standing) error {
		if s.Committed.Offset < wanted[id] {
			return errors.New("its records are not committed")
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.syncCopies(ctx) // the originals are about to be removed, durably
}

// appendRequest adds batches to a salvage topic's partition that ends at End.
type appendRequest struct {
	ID      protocol.PartitionID `cbor:"1,keyasint"`
	End     int64                `cbor:"2,keyasint"`
	Batches []byte               `cbor:"3,keyasint"`
}

func (w worker) appendTail(req appendRequest) (end int64, err error) {
	p, err := w.find(req.ID)
	if err != nil {
		return 0, err
	}
	first, _, err := batch.Next(req.Batches)
	if err != nil {
		return 0, fmt.Errorf("the tail of %v cannot be read: %w", p.Name(), err)
	}
	if p.Log().StartOffset() == req.End {
		err, req.End = p.RestartCopy(req.End, first.BaseOffset()), first.BaseOffset()
	}
	if err == nil {
		err = p.AppendCopy(req.End, req.Batches)
	}
	return p.Log().EndOffset(), err
}

// cutTails has every replica cut until none has had anything to: a follower that is cut before its leader copies the
// tail again.
func (r *run) cutTails(ctx context.Context, pair *metadata.Pair) error {
	plan, err := r.planFailback(ctx)
	if err != nil {
		return err
	}
	for cleanRounds := 0; cleanRounds < 2; cleanRounds++ {
		had, err := cutTask.askAll(ctx, r.Links, plan.image, plan.forks)
		if err != nil {
			return err
		}
		if slices.Contains(had, true) {
			cleanRounds = -1
		}
	}
	return r.step(ctx, pair, controller.PairStep{To: metadata.Standby, PeerGeneration: plan.generation})
}

func (w worker) cut(topics []controller.TopicForks) (hadAny bool, err error) {
	salvaged := controller.TailSalvage(w.image)
	for _, topic := range topics {
		t := w.image.TopicByID(topic.TopicID)
		if t == nil {
			continue
		}
		// A crash may have left part of a compacted log that was being emptied, which no longer shows that it had a tail.
		mayHaveHadTail := salvaged[t.ID] != nil || protocol.IsInternalTopic(t.Name)
		for index := range t.NumPartitions() {
			p, err := w.Replicas.Find(t, index)
			if errors.Is(err, kerr.NotLeaderForPartition) {
				continue
			}
			var had bool
			if err == nil {
				fork := forkAt(topic, index)
				if mayHaveHadTail && p.Policy().Compacts {
					fork = metadata.UnknownFork
				}
				had, err = p.CutTail(fork)
			}
			if err != nil {
				return false, fmt.Errorf("%s-%d: %w", t.Name, index, err)
			}
			hadAny = hadAny || had
		}
	}
	return hadAny, nil
}
