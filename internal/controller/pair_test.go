package controller

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

var (
	linkID       = protocol.UUID{7}
	first, again = protocol.UUID{0xa}, protocol.UUID{0xb} // attempts
)

// newPair returns a primary with topic "t", and a standby that has followed it.
func newPair(t *testing.T) (primary, standby *world) {
	primary, standby = newWorld(t, 1).withTopic([]int32{1}), newWorld(t, 0)
	standby.start(11)
	for w, pair := range map[*world]*metadata.Pair{primary: {PeerBrokers: []int32{11}}, standby: {Role: metadata.Standby, PeerBrokers: []int32{1}}} {
		w.must(w.changeLink(LinkChange{Create: &NewLink{Link: metadata.Link{Name: "l", ID: linkID, SourceID: "peer", Pair: pair}}}))
	}
	standby.must(standby.follow(primary.image))
	return primary, standby
}

func (w *world) changeLink(req LinkChange) error {
	w.Helper()
	req.Name, req.ID = "l", linkID
	decision, _, err := w.c.ChangeLink(w.image, req, w.now)
	w.commit(decision)
	return err
}

func (w *world) follow(primary *metadata.Image) error {
	w.Helper()
	return w.changeLink(LinkChange{Follow: Differences(w.image, primary)})
}

func (w *world) pair() *metadata.Pair { return w.image.StandbyLink().Pair }

// steps goes through roles, and returns a function that sends the last step once more.
func (w *world) steps(attempt protocol.UUID, roles ...metadata.Role) (repeat func() error) {
	w.Helper()
	for _, role := range roles {
		step := &PairStep{From: w.pair().Role, To: role, Generation: w.pair().Generation, Attempt: attempt}
		repeat = func() error { return w.changeLink(LinkChange{Step: step}) }
		w.must(repeat())
	}
	return repeat
}

func (w *world) failOverPair() {
	w.Helper()
	w.steps(w.pair().Attempt, metadata.FailingOver, metadata.Recovering, metadata.Primary)
}

func TestAPrimaryLeavesYieldingOneWayOnly(t *testing.T) {
	a, _ := newPair(t)
	demote := func(attempt protocol.UUID) error {
		return a.changeLink(LinkChange{Step: &PairStep{From: metadata.Yielding, To: metadata.Standby, Attempt: attempt}})
	}
	a.refused(demote(first), kerr.InvalidUpdateVersion)
	yield := a.steps(first, metadata.Yielding)
	a.must(yield())
	lift := a.steps(first, metadata.Primary)
	a.refused(yield(), kerr.InvalidUpdateVersion)
	a.refused(demote(first), kerr.InvalidUpdateVersion)

	a.steps(again, metadata.Yielding)
	a.refused(lift(), kerr.InvalidUpdateVersion)
	a.refused(demote(first), kerr.InvalidUpdateVersion)
	a.must(demote(again))
	a.must(demote(again))
	a.refused(a.changeLink(LinkChange{Step: &PairStep{From: metadata.Yielding, To: metadata.Primary, Attempt: again}}), kerr.InvalidUpdateVersion)
	a.refused(a.changeLink(LinkChange{Step: &PairStep{From: metadata.Standby, To: metadata.Primary, Attempt: again}}), kerr.InvalidUpdateVersion)
	if a.pair().Role != metadata.Standby {
		t.Errorf("it is %s", a.pair().Role)
	}
}

// With its demotion after it, both clusters would stand by.
func TestAYieldThatComesAfterALaterAttemptIsRefused(t *testing.T) {
	a, _ := newPair(t)
	earlier := NextAttempt(protocol.UUID{}, protocol.UUID{}, protocol.UUID{15: 2})
	late := a.steps(earlier, metadata.Yielding)
	a.steps(earlier, metadata.Primary)
	a.steps(NextAttempt(protocol.UUID{}, earlier, protocol.UUID{15: 1}), metadata.Yielding, metadata.Primary)
	a.refused(late(), kerr.InvalidUpdateVersion)
}

func TestARepeatedPromotionChangesNothing(t *testing.T) {
	_, b := newPair(t)
	promote := b.steps(first, metadata.TakingOver, metadata.Demoting, metadata.Primary)
	promoted := b.image
	if b.must(promote()); b.image != promoted || b.pair().Generation != 1 || b.partition().LeaderEpoch != JumpEpoch(0) {
		t.Errorf("it has %+v and %+v", b.pair(), b.partition())
	}
	late := &PairStep{From: metadata.Primary, To: metadata.Superseded, Attempt: first} // of generation 0
	b.refused(b.changeLink(LinkChange{Step: late}), kerr.InvalidUpdateVersion)
}

// outranks wants a primary that its peer steps down for, and whose metadata the peer's clients believe.
func (w *world) outranks(peer *world) {
	w.Helper()
	if w.pair().Generation <= peer.pair().Generation || w.partition().LeaderEpoch < peer.partition().LeaderEpoch+epochStride {
		w.Errorf("generation %d and epoch %d do not outrank %d and %d",
			w.pair().Generation, w.partition().LeaderEpoch, peer.pair().Generation, peer.partition().LeaderEpoch)
	}
}

func TestOfTwoPrimariesOneAlwaysOutranksTheOther(t *testing.T) {
	a, b := newPair(t)
	b.failOverPair()
	b.outranks(a)

	// The former primary fails back, and at once fails over.
	a.steps(a.pair().Attempt, metadata.Superseded, metadata.Salvaging, metadata.Cutting)
	a.must(a.changeLink(LinkChange{Step: &PairStep{From: metadata.Cutting, To: metadata.Standby, PeerGeneration: b.pair().Generation}}))
	a.failOverPair()
	a.outranks(b)

	// The line is cut in the last moment of a switchover, and each site gives the other up.
	demoted := func() (a, b *world) {
		a, b = newPair(t)
		b.steps(first, metadata.TakingOver, metadata.Demoting)
		a.steps(first, metadata.Yielding, metadata.Standby)
		a.failOverPair()
		return a, b
	}
	a, b = demoted()
	b.steps(first, metadata.Primary)
	a.outranks(b)
	a, b = demoted()
	b.failOverPair()
	b.outranks(a)
}

func TestAPauseEndsWithAFailover(t *testing.T) {
	_, b := newPair(t)
	b.must(b.changeLink(LinkChange{Alter: &LinkAlteration{Paused: new(true)}}))
	if b.failOverPair(); b.image.StandbyLink().Paused {
		t.Error("when this cluster is next the standby, it will copy nothing")
	}
}

func TestAClusterCanLeaveAFailbackWhosePrimaryIsLost(t *testing.T) {
	roles := []metadata.Role{metadata.Superseded, metadata.Salvaging, metadata.Cutting}
	for i := range roles {
		a, b := newPair(t)
		b.refused(b.changeLink(LinkChange{Delete: true}), kerr.PolicyViolation)
		b.failOverPair()
		a.steps(protocol.UUID{}, roles[:i+1]...)
		a.must(a.changeLink(LinkChange{Delete: true}))
		if own, lost := a.partition().LeaderEpoch, b.partition().LeaderEpoch; own < lost+epochStride {
			t.Errorf("clients that have seen epoch %d will ignore %d", lost, own)
		}
	}
}

func TestAStandbyFollowsNoOlderImageAndTakesNoOtherChange(t *testing.T) {
	a, b := newPair(t)
	older := a.image
	a.must(a.create(counted("new", 1, 1)))
	b.must(b.follow(a.image))
	b.refused(b.follow(older), kerr.InvalidUpdateVersion)
	if got := b.image.Topic("new"); got == nil || got.ID != a.image.Topic("new").ID || Differences(b.image, a.image) != nil {
		t.Errorf("the standby has %+v", got)
	}
	x := b.c.begin(b.image)
	x.emit(metadata.Record{RemoveTopic: new(b.image.Topic("t").ID)})
	b.refused(CheckPrimary(b.image, x.decide()), kerr.PolicyViolation)

	a.must(a.create(counted("late", 1, 1)))
	b.steps(protocol.UUID{}, metadata.FailingOver)
	b.refused(b.follow(a.image), kerr.InvalidUpdateVersion)
}

func TestNoBrokerRegistersWithAnIDOfThePeers(t *testing.T) {
	a, b := newPair(t)
	b.must(b.changeLink(LinkChange{PeerBrokers: []int32{1, 2}}))
	if a.register(11) == nil || b.register(2) == nil {
		t.Error("a broker has registered")
	}
	b.must(b.register(12))
}

func TestATopicThatThePrimaryDeletesIsKeptForADay(t *testing.T) {
	a, b := newPair(t)
	id := a.image.Topic("t").ID
	x := a.c.begin(a.image)
	x.emit(metadata.Record{RemoveTopic: &id})
	a.commit(x.decide())
	a.withTopic([]int32{1})
	b.must(b.follow(a.image))
	kept, successor := b.image.TopicByID(id), b.image.Topic("t").ID
	if kept.Salvage.Of != "t" || ExpiredSalvage(b.image, b.now.Add(24*time.Hour-time.Second)) != nil || successor != a.image.Topic("t").ID {
		t.Fatalf("the standby has %+v and %+v", kept, b.image.Topic("t"))
	}
	b.must(b.changeLink(LinkChange{Drop: append(ExpiredSalvage(b.image, b.now.Add(24*time.Hour)), successor)}))
	if b.image.TopicByID(id) != nil || b.image.Topic("t") == nil {
		t.Error("more or less than the salvage topic is dropped")
	}
}

// A later release's change arrives as none, since unknown keys are skipped.
func TestAnUnknownChangeOfALinkIsRefused(t *testing.T) {
	_, b := newPair(t)
	b.refused(b.changeLink(LinkChange{}), kerr.UnsupportedVersion)
	if b.register(1) == nil {
		t.Error("the peer's brokers are forgotten")
	}
}

func TestAfterAFailoverACoordinatorWaitsUntilItsPartitionIsAmended(t *testing.T) {
	a, b := newPair(t)
	decision, err := a.c.EnsureInternalTopic(a.image, InternalTopic{Name: protocol.OffsetsTopic, Partitions: 2, Factor: 1})
	a.must(err)
	a.commit(decision)
	b.must(b.follow(a.image))
	b.failOverPair()
	amend := func(generation int64, index int32) {
		id := protocol.PartitionID{TopicID: b.image.Topic(protocol.OffsetsTopic).ID, Partition: index}
		b.must(b.changeLink(LinkChange{Amended: &Amended{Generation: generation, Partitions: []protocol.PartitionID{id}}}))
	}
	amend(b.pair().Generation-1, 0)
	amend(b.pair().Generation, 1)
	if offsets := b.image.Topic(protocol.OffsetsTopic); b.image.Access(offsets, 0) != (metadata.Access{}) || !b.image.Access(offsets, 1).Writes {
		t.Errorf("partitions %v wait", offsets.Unamended)
	}
	yield := &PairStep{From: metadata.Primary, To: metadata.Yielding, Generation: b.pair().Generation, Attempt: first}
	b.refused(b.changeLink(LinkChange{Step: yield}), kerr.InvalidUpdateVersion)

	// Superseded in its turn, it must be able to take copies.
	if b.steps(protocol.UUID{}, metadata.Superseded); b.image.HasUnamended() {
		t.Error("a partition still waits")
	}
}
