package controller

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var three = []int32{1, 2, 3}

func TestISRChangesAreCompareAndSwap(t *testing.T) {
	w := newWorld(t, 4).withTopic(three)
	w.kill(1)
	type proposal = kmsg.AlterPartitionRequestTopicPartition
	for _, test := range []struct {
		spoil func(*kmsg.AlterPartitionRequest, *proposal)
		want  *kerr.Error
	}{
		{func(_ *kmsg.AlterPartitionRequest, p *proposal) { p.LeaderEpoch-- }, kerr.FencedLeaderEpoch},
		{func(_ *kmsg.AlterPartitionRequest, p *proposal) { p.PartitionEpoch-- }, kerr.InvalidUpdateVersion},
		{func(_ *kmsg.AlterPartitionRequest, p *proposal) { p.LeaderEpoch++ }, kerr.NotController},
		{func(_ *kmsg.AlterPartitionRequest, p *proposal) { p.PartitionEpoch++ }, kerr.NotController},
		{func(_ *kmsg.AlterPartitionRequest, p *proposal) { p.NewEpochISR[0].BrokerID = 3 }, kerr.InvalidRequest},
		{func(_ *kmsg.AlterPartitionRequest, p *proposal) { p.Partition = 1 }, kerr.UnknownTopicOrPartition},
		{func(r *kmsg.AlterPartitionRequest, _ *proposal) { r.BrokerID, r.BrokerEpoch = 3, w.epoch(3) }, kerr.InvalidRequest},
		{func(r *kmsg.AlterPartitionRequest, _ *proposal) { r.BrokerEpoch-- }, kerr.StaleBrokerEpoch},
		{func(r *kmsg.AlterPartitionRequest, _ *proposal) { r.Topics[0].TopicID[0]++ }, kerr.UnknownTopicID},
	} {
		req := w.propose(2)
		test.spoil(req, &req.Topics[0].Partitions[0])
		w.refused(w.alter(req), test.want)
		w.expect("leader=2 isr=[2 3]")
	}
	w.refused(w.alter(w.propose(2, 4)), kerr.InvalidRequest)

	// Proposing the ISR as it is voids a proposal that is still on its way.
	delayed := w.propose(2)
	w.must(w.alter(w.propose(2, 3)))
	w.refused(w.alter(delayed), kerr.InvalidUpdateVersion)
}

func TestFencedAndStoppingBrokersNeitherJoinNorLead(t *testing.T) {
	w := newWorld(t, 3).withTopic(three)
	decision, err := w.c.HandOver(w.image, 1, w.epoch(1))
	w.must(err)
	w.commit(decision)
	w.expect("leader=2 isr=[2 3]")
	w.failOver()
	w.beat(1)
	w.refused(w.alter(w.propose(1, 2, 3)), kerr.IneligibleReplica)

	w.kill(3)
	delayed := w.propose(2, 3)
	w.refused(w.alter(delayed), kerr.IneligibleReplica)
	w.beat(3)
	w.refused(w.alter(delayed), kerr.InvalidUpdateVersion)

	w.kill(3, 2)
	w.refused(w.elect(uncleanElection), kerr.EligibleLeadersNotAvailable)
	decision, err = w.c.ShutDown(w.image, 1, w.epoch(1))
	w.must(err)
	w.commit(decision)
	if w.beat(1); !w.image.Broker(1).Fenced {
		t.Fatal("a heartbeat brought back a broker that had shut down")
	}
}

func TestADelayedProposalDoesNotAdmitARestartedReplica(t *testing.T) {
	w := newWorld(t, 3).withTopic(three)
	w.must(w.alter(w.propose(1, 2)))
	delayed := w.propose(1, 2, 3)
	w.start(3)
	w.refused(w.alter(delayed), kerr.IneligibleReplica)

	unknown := w.propose(1, 2, 3)
	unknown.Topics[0].Partitions[0].NewEpochISR[2].BrokerEpoch = -1
	w.refused(w.alter(unknown), kerr.IneligibleReplica)
	w.must(w.alter(w.propose(1, 2, 3)))
}

func TestReplicasDroppedBelowTheMinimumStayEligible(t *testing.T) {
	w := newWorld(t, 3).withTopic(three)
	w.kill(3)
	w.expect("leader=1 isr=[1 2]")
	w.must(w.alter(w.propose(1)))
	w.expect("leader=1 isr=[1] elr=[2]")
	w.beat(3)
	w.kill(1)
	w.expect("leader=2 isr=[2] elr=[1]")
	w.must(w.alter(w.propose(2, 3)))
	w.expect("leader=2 isr=[2 3]")
}

func TestTooFewRacksCountAsBelowTheMinimum(t *testing.T) {
	w := newWorld(t, 0)
	w.start(1, inRack("a"))
	w.start(2, inRack("a"))
	w.start(3, inRack("b"))
	w.withTopic(three, "min.insync.racks=2").kill(3)
	w.expect("leader=1 isr=[1 2] elr=[3]")
}

func TestANewMinimumVoidsEligibilityAndPendingProposals(t *testing.T) {
	for name, change := range map[string]func(*world){
		"topic":   func(w *world) { w.must(w.set(kmsg.ConfigResourceTypeTopic, "t", "min.insync.replicas", "3")) },
		"cluster": func(w *world) { w.must(w.set(kmsg.ConfigResourceTypeBroker, "", "min.insync.replicas", "1")) },
		"file":    func(w *world) { w.start(4, func(r *Registration) { r.Broker.MinISR = 1 }) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 3).withTopic(three)
			w.kill(3, 2)
			w.expect("leader=1 isr=[1] elr=[2]")
			before := w.propose(1)
			change(w)
			if name == "topic" { // still below the minimum, so its log may yet be needed
				w.expect("leader=1 isr=[1] last=[2]")
			} else {
				w.expect("leader=1 isr=[1]")
			}
			w.refused(w.alter(before), kerr.InvalidUpdateVersion)
		})
	}
}

func TestReassignmentGrowsCatchesUpAndOnlyThenShrinks(t *testing.T) {
	w := newWorld(t, 5).withTopic(three)
	w.must(w.reassign(4, 3, 2))
	w.expect("leader=1 isr=[1 2 3] adding=[4] removing=[1]")
	if listed := ListReassignments(w.image, &kmsg.ListPartitionReassignmentsRequest{}).Topics; !slices.Equal(listed[0].Partitions[0].Replicas, []int32{4, 3, 2, 1}) {
		t.Fatalf("listed %+v", listed)
	}
	w.kill(2, 3)
	w.must(w.alter(w.propose(1, 4)))
	w.expect("leader=1 isr=[1 4] adding=[4] removing=[1]") // without 1 it would be below the minimum
	w.beat(3)
	w.refused(w.alter(w.propose(1, 4, 3)), kerr.NewLeaderElected)
	w.expect("leader=4 isr=[4 3]")

	epoch := w.partition().LeaderEpoch
	w.must(w.reassign(4, 3))
	if p := w.partition(); p.Leader != 4 || len(p.Replicas) != 2 || p.LeaderEpoch != epoch+1 {
		t.Fatalf("removing a follower must raise the leader epoch from %d: %+v", epoch, p)
	}
}

func TestAChangeOfFactorCanBeForbidden(t *testing.T) {
	w := newWorld(t, 2).withTopic([]int32{1})
	resp := ask(w, w.c.AlterReassignments, &kmsg.AlterPartitionAssignmentsRequest{Version: 1, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{1, 9}}, {Replicas: []int32{1, 2}}, {Replicas: []int32{2}}}},
	}})
	w.refused(kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode), kerr.InvalidReplicaAssignment)
	w.refused(kerr.ErrorForCode(resp.Topics[0].Partitions[1].ErrorCode), kerr.InvalidReplicationFactor)
	w.expect("leader=1 isr=[1] adding=[2] removing=[1]")
}

func TestReassignmentIsRedirectedAndCancelled(t *testing.T) {
	w := newWorld(t, 4).withTopic([]int32{1})
	w.refused(w.reassign(), kerr.NoReassignmentInProgress)
	w.refused(w.reassign(1, 9), kerr.InvalidReplicaAssignment)
	w.refused(w.reassign(2, 2), kerr.InvalidReplicaAssignment)
	w.must(w.reassign(2, 3))
	w.must(w.reassign(2, 4))
	w.must(w.alter(w.propose(1, 2)))
	w.kill(1)
	w.refused(w.reassign(), kerr.InvalidReplicaAssignment) // only a new replica has the records now
	w.beat(1)
	w.must(w.alter(w.propose(2, 1)))
	w.must(w.reassign())
	if w.expect("leader=1 isr=[1]"); len(w.partition().Replicas) != 1 || w.image.Load(3).Replicas != 0 {
		t.Fatalf("replicas were left behind: %+v", w.partition())
	}
}

func TestCancellingNeverShrinksBelowTheMinimum(t *testing.T) {
	w := newWorld(t, 5).withTopic(three)
	w.must(w.reassign(1, 4, 5))
	w.must(w.alter(w.propose(1, 2, 3, 4)))
	w.kill(2, 3)
	w.refused(w.reassign(), kerr.InvalidReplicaAssignment) // 4 is the second copy of what is acknowledged now
	w.beat(2)
	w.must(w.alter(w.propose(1, 4, 2)))
	w.must(w.reassign())
	w.expect("leader=1 isr=[1 2]")
}
