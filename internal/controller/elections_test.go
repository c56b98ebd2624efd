package controller

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

func TestOnlyACleanStopKeepsAReplicaEligible(t *testing.T) {
	w := newWorld(t, 3).withTopic(three)
	w.kill(3, 2, 1)
	w.expect("leader=-1 elr=[1 2]")
	w.start(3, w.cleanly)
	w.start(1, func(r *Registration) { r.CleanEpoch = w.epoch(1) - 1 }) // the marker of an earlier run
	w.expect("leader=-1 elr=[2] last=[1]")
	w.start(2, w.cleanly)
	w.expect("leader=2 isr=[2] last=[1]")
}

func TestTheBestOfTheLastEligibleLogsLeadsOnceAllHaveAnswered(t *testing.T) {
	w := newWorld(t, 3).withTopic(three, "min.insync.replicas=3")
	w.kill(1, 2, 3)
	w.start(1)
	w.start(2)
	w.start(3)
	w.report(1, 0, 900)
	w.report(2, 1, 600)
	w.start(2) // it crashed again, so its answer is void
	w.report(3, 1, 500)
	w.expect("leader=-1 last=[1 2 3]")
	w.report(2, 1, 400)
	w.expect("leader=3 isr=[3] last=[1 2]")
	w.expectNote("may be lost")
}

func TestANewRunOfALeaderLeadsInANewEpoch(t *testing.T) {
	w := newWorld(t, 1).withTopic([]int32{1})
	for _, stop := range []variant{w.cleanly, func(*Registration) {}} {
		epoch := w.partition().LeaderEpoch
		w.start(1, stop)
		if w.expect("leader=1 isr=[1]"); w.partition().LeaderEpoch <= epoch {
			t.Fatal("the epoch did not rise")
		}
	}
}

func TestAReplacedDiskIsRefilledFromTheLeader(t *testing.T) {
	w := newWorld(t, 3).withTopic(three)
	w.start(1, w.cleanly, wiped)
	if w.expect("leader=2 isr=[2 3]"); len(w.image.OfflineReplicas(w.partition())) != 0 {
		t.Fatal("the replica was given no directory on the new disk")
	}
	w.must(w.alter(w.propose(1, 2, 3)))
}

func TestTheLastReplicaIsWaitedForWhileItsDiskIsAway(t *testing.T) {
	w := newWorld(t, 1).withTopic([]int32{1})
	w.start(1, wiped)
	w.expect("leader=-1 last=[1]")
	w.start(1)
	w.expect("leader=1 isr=[1]")

	w.start(1, wiped)
	w.must(w.elect(uncleanElection))
	w.expect("leader=1 isr=[1]")
	w.expectNote("not in sync")
}

func TestALostReplicaNeverPassesForAnEmptyOne(t *testing.T) {
	w := newWorld(t, 1).withTopic([]int32{1})
	w.start(1, w.cleanly, func(r *Registration) { r.Lost = []protocol.PartitionID{{TopicID: w.image.Topic("t").ID}} })
	w.expect("leader=-1")
	w.start(1, w.cleanly)
	w.expect("leader=-1")
	w.expectNote("are gone")
}

func TestAFailedDirectoryIsNotReplacedWhileItMayComeBack(t *testing.T) {
	w := newWorld(t, 2)
	spare := func(r *Registration) { r.Broker.Dirs = append(r.Broker.Dirs, protocol.UUID{7}) }
	w.start(1, spare)
	w.withTopic([]int32{1, 2})
	_, err := w.c.Heartbeat(w.image, Heartbeat{BrokerID: 1, BrokerEpoch: w.epoch(1), FailedDirs: []protocol.UUID{w.partition().Dir(1)}}, w.now)
	w.must(err)
	w.tick()
	w.expect("leader=2 isr=[2]")
	w.refused(w.alter(w.propose(1, 2)), kerr.IneligibleReplica)
	w.start(1, spare)
	w.must(w.alter(w.propose(1, 2)))
}

func TestUncleanElectionsNeedPermission(t *testing.T) {
	const key = "unclean.leader.election.enable"
	outage := func(w *world) *world {
		w.kill(2, 1)
		w.beat(2)
		return w
	}
	for name, allow := range map[string]func(*world) error{
		"topic":    func(w *world) error { return w.set(kmsg.ConfigResourceTypeTopic, "t", key, "true") },
		"cluster":  func(w *world) error { return w.set(kmsg.ConfigResourceTypeBroker, "", key, "TRUE") },
		"operator": func(w *world) error { return w.elect(uncleanElection) },
	} {
		t.Run(name, func(t *testing.T) {
			w := outage(newWorld(t, 2).withTopic([]int32{1, 2}))
			w.expect("leader=-1 elr=[1]")
			w.must(allow(w))
			w.expect("leader=2 isr=[2]")
			w.refused(w.elect(uncleanElection), kerr.ElectionNotNeeded)
		})
	}
	outage(newWorld(t, 2, key+"=true").withTopic([]int32{1, 2})).expect("leader=2 isr=[2]")
	outage(newWorld(t, 2, key+"=true").withTopic([]int32{1, 2}, key+"=false")).expect("leader=-1 elr=[1]")
}

func TestPreferredLeadersComeBack(t *testing.T) {
	for enabled, want := range map[string]string{"true": "leader=1 isr=[2 3 1]", "false": "leader=2 isr=[2 3 1]"} {
		w := newWorld(t, 3, "auto.leader.rebalance.enable="+enabled).withTopic(three)
		w.start(1)
		w.pass(time.Minute, three...)
		w.refused(w.elect(preferredElection), kerr.PreferredLeaderNotAvailable)
		w.must(w.alter(w.propose(2, 3, 1)))
		w.pass(3*time.Second, three...)
		w.expect(want)
		if enabled == "false" {
			w.must(w.elect(preferredElection))
		}
		w.refused(w.elect(preferredElection), kerr.ElectionNotNeeded)
	}
}

func TestRecoveredMetadataTrustsLogsAndNotItsISR(t *testing.T) {
	w := newWorld(t, 3).withTopic(three)
	w.kill(2)
	var err error
	w.image, err = Recover(w.image, w.options.Random, w.now)
	w.must(err)
	w.failOver()
	w.start(1, w.cleanly)
	w.start(2)
	w.report(1, 0, 10)
	w.report(2, 1_000_000, 5)
	w.expect("leader=-1 last=[1 2 3]")
	ask(w, w.c.UnregisterBroker, &kmsg.UnregisterBrokerRequest{BrokerID: 3})
	if w.expect("leader=2 isr=[2] last=[1]"); w.partition().LeaderEpoch <= 1_000_000 {
		t.Fatalf("the epoch is not above the log's: %+v", w.partition())
	}
}

func TestABrokerIsUnfencedOnlyOnceItHasAppliedItsRegistration(t *testing.T) {
	w := newWorld(t, 1)
	earlier := w.epoch(1)
	w.must(w.register(1))
	due, err := w.c.Heartbeat(w.image, Heartbeat{BrokerID: 1, BrokerEpoch: w.epoch(1), AppliedEpoch: earlier}, w.now)
	if w.tick(); due || err != nil || !w.image.Broker(1).Fenced {
		t.Fatalf("unfenced on the word of an earlier run's image: %v", err)
	}
	_, err = w.c.Heartbeat(w.image, Heartbeat{BrokerID: 1, BrokerEpoch: earlier, AppliedEpoch: earlier}, w.now)
	w.refused(err, kerr.StaleBrokerEpoch)
	if w.beat(1); w.image.Broker(1).Fenced {
		t.Fatal("still fenced")
	}
}

func TestSilenceIsJudgedOnlyWhileTheControllerRuns(t *testing.T) {
	w := newWorld(t, 3).withTopic(three)
	w.now = w.now.Add(time.Millisecond)
	_, err := w.c.Heartbeat(w.image, Heartbeat{BrokerID: 1, BrokerEpoch: w.epoch(1)}, w.now)
	w.must(err)
	w.now = w.now.Add(time.Minute)
	w.tick()
	w.pass(2*time.Second, 2, 3)
	w.expect("leader=1 isr=[1 2 3]")
	w.pass(time.Second, 2, 3)
	w.expect("leader=2 isr=[2 3]")

	// A probe that began before the latest heartbeat proves nothing.
	w.c.Refused(2, w.epoch(2), w.now.Add(-time.Second))
	w.tick()
	w.expect("leader=2 isr=[2 3]")
}

func TestTheFormerControllersBrokerGetsNoNewSession(t *testing.T) {
	w := newWorld(t, 3)
	w.start(1, func(r *Registration) { r.Broker.Combined = true })
	w.withTopic(three).failOver()
	w.c.Succeed(w.image, 1, w.now.Add(-2500*time.Millisecond), w.now)
	w.pass(750 * time.Millisecond)
	w.expect("leader=1 isr=[1 2 3]")
	w.pass(250 * time.Millisecond)
	w.expect("leader=2 isr=[2 3]")
}

func TestRegistrationsThatWouldHarmAreRefused(t *testing.T) {
	w := newWorld(t, 1)
	elsewhere := func(r *Registration) { r.Broker.Endpoints = []metadata.Endpoint{{Host: "other"}} }
	w.refused(w.register(1, wiped, elsewhere), kerr.DuplicateBrokerRegistration)
	w.refused(w.register(2, func(r *Registration) { r.Broker.Dirs[0] = dirOf(1) }), kerr.InvalidRegistration)
	w.refused(w.register(2, func(r *Registration) { r.Broker.Features = nil }), kerr.UnsupportedVersion)

	b := w.image.Broker(1)
	if w.must(w.register(1, func(r *Registration) { r.Broker.Incarnation = b.Incarnation })); w.image.Broker(1) != b {
		t.Fatal("a repeated registration changed something")
	}
	w.pass(4 * time.Second)
	w.must(w.register(1, wiped, elsewhere))
}

func TestALateRegistrationOfADeadRunDoesNotDismissItsSuccessor(t *testing.T) {
	w := newWorld(t, 1)
	startedAt := func(ms int64) variant { return func(r *Registration) { r.StartedMs = ms } }
	w.start(1, startedAt(2000))
	w.refused(w.register(1, startedAt(1000)), kerr.DuplicateBrokerRegistration)
	w.pass(4 * time.Second) // so it was the clock that went back
	w.must(w.register(1, startedAt(1000)))
}
