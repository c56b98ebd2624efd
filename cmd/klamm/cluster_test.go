package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
)

// try runs a command of klamm cluster, and returns an error unless its status and its output are as wanted.
func try(via *rig.Process, status int, pattern string, args ...string) error {
	cmd := klamm(append([]string{"cluster"}, args...)...)
	cmd.Env = append(cmd.Env, "KLAMM_BOOTSTRAP_SERVER="+via.Address)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status || !regexp.MustCompile("(?s)"+pattern).Match(out) {
		return fmt.Errorf("%v: want status %d and %s, got status %d and:\n%s", args, status, pattern, cmd.ProcessState.ExitCode(), out)
	}
	return nil
}

func expect(t *testing.T, via *rig.Process, status int, pattern string, args ...string) {
	t.Helper()
	if err := try(via, status, pattern, args...); err != nil {
		t.Fatal(err)
	}
}

func awaitStatus(t *testing.T, via *rig.Process, status int, pattern string) {
	t.Helper()
	rig.Eventually(t, func() error { return try(via, status, pattern, "status") })
}

func TestRebalanceAndDecommissionUnderLoad(t *testing.T) {
	t.Parallel()
	c := layOut(t, append(rig.Combined(1, nil), slices.Repeat([]rig.NodeSpec{{Roles: "broker"}}, 3)...))
	start(t, c, 1, 2)
	via := c.Node(1)
	rig.Dial(t, via.Address).Create(rig.Topic{Name: "t", Partitions: 8, Factor: 2})
	load := rig.StartLoad(t, []string{via.Address}, "t", 8)
	start(t, c, 3, 4)
	load.AwaitProgress()

	out, err := klamm("cluster", "rebalance", "--dry-run", "--json", "--bootstrap-server", via.Address).Output()
	var plan admin.Plan
	if err != nil || json.Unmarshal(out, &plan) != nil || plan.Before[3].Replicas != 0 || plan.After[3].Replicas != 4 {
		t.Fatalf("the plan is %s (%v)", out, err)
	}
	expect(t, via, 0, `4 +0 -> 4 +0 -> 2 .*moved (\d+) of \d+ partitions`, "rebalance", "--throttle", "100000000", "--max-moves", "3")
	expect(t, via, 0, "^Nothing needs to move", "rebalance")
	leaders := map[int32]int{}
	for _, p := range rig.Dial(t, via.Address).Describe("t") {
		leaders[p.LeaderID]++
	}
	if fmt.Sprint(leaders) != "map[1:2 2:2 3:2 4:2]" {
		t.Fatalf("the brokers lead %v", leaders)
	}
	awaitStatus(t, via, 0, "4 of 4 up.*Healthy")

	c.Node(4).Kill()
	awaitStatus(t, via, 1, "Broker 4 is down.*Topic t, partitions .*out of sync, since broker 4 is down")
	expect(t, via, 1, "broker 4 is down and has replicas", "rebalance")
	expect(t, via, 1, "there is no broker 9", "decommission", "9")
	expect(t, via, 0, "broker 4 is empty and unregistered", "decommission", "4")
	expect(t, via, 0, "broker 3 is empty and unregistered", "decommission", "3")
	if c.Node(3).Wait(); strings.Contains(c.Node(3).Output(), "No active controller") {
		t.Errorf("an unregistered broker blames the quorum: %s", c.Node(3).Output())
	}
	expect(t, via, 1, "no other running broker is without one", "decommission", "2")
	awaitStatus(t, via, 0, "2 of 2 up.*Healthy")
	load.AwaitProgress()
	load.Verify()
	expectIdenticalReplicas(t, c, via)
}

func TestAPlanTakesOverMovesUnderWayAndRemovesTheirThrottle(t *testing.T) {
	t.Parallel()
	c := layOut(t, append(rig.Combined(1, nil), rig.NodeSpec{Roles: "broker"}, rig.NodeSpec{Roles: "broker"}))
	start(t, c)
	via := c.Node(1)
	output := func(args ...string) string {
		out, err := klamm(append(args, "--bootstrap-server", via.Address)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v: %s", args, err, out)
		}
		return string(out)
	}
	rig.Dial(t, via.Address).Create(rig.Topic{Name: "t", Replicas: [][]int32{{1}, {1}}})
	c.Node(3).Terminate() // so the move to it never ends
	output("configs", "--alter", "--entity-type", "topics", "--entity-name", "t", "--add-config", "leader.replication.throttled.replicas=0:1")
	output("configs", "--alter", "--entity-type", "brokers", "--entity-name", "1", "--add-config", "leader.replication.throttled.rate=1000000")
	req := &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{3}}}},
	}}
	rig.ExpectCode(t, rig.Ask[*kmsg.AlterPartitionAssignmentsResponse](rig.Dial(t, via.Address), req).Topics[0].Partitions[0].ErrorCode, nil)
	expect(t, via, 0, `t +0 +1 +2 .*broker 3 is empty and unregistered`, "decommission", "3")
	if left := output("configs", "--describe", "--entity-type", "topics") + output("configs", "--describe", "--entity-type", "brokers"); strings.Contains(left, "throttled") {
		t.Fatalf("a throttle is left: %s", left)
	}
}

func TestStatusSaysWhyAPartitionTakesNoWrites(t *testing.T) {
	t.Parallel()
	c := layOut(t, append(rig.Combined(1, nil), rig.NodeSpec{Roles: "broker"}))
	start(t, c)
	conn := rig.Dial(t, c.Node(1).Address)
	conn.Create(rig.Topic{Name: "alone", Replicas: [][]int32{{2}}})
	conn.Create(rig.Topic{Name: "strict", Replicas: [][]int32{{1, 2}}, Config: map[string]string{"min.insync.replicas": "2"}})
	c.Node(2).Terminate()
	awaitStatus(t, c.Node(1), 1, "alone, partition 0: no leader, since broker 2 is down, and there is no other replica.*"+
		"strict, partition 0: fewer replicas in sync than min.insync.replicas")
}

func TestStatusNamesABrokerThatHangs(t *testing.T) {
	t.Parallel()
	c := layOut(t, append(rig.Combined(1, map[string]string{"broker.session.timeout.ms": "600000"}), rig.NodeSpec{Roles: "broker"}))
	start(t, c)
	if err := c.Node(2).Pause(); err != nil {
		t.Skip("processes cannot be frozen here")
	}
	expect(t, c.Node(1), 1, "1 is active.*Broker 2 does not answer", "status")
}

func TestWithoutAQuorumTheToolsSaySoAndStillDescribe(t *testing.T) {
	t.Parallel()
	c := layOut(t, rig.Combined(3, nil))
	start(t, c)
	rig.Dial(t, c.Node(1).Address).Create(rig.Topic{Name: "t"})
	c.Node(2).Kill()
	c.Node(3).Kill()
	awaitStatus(t, c.Node(1), 1, "no active controller answers")
	var tools sync.WaitGroup
	for command, want := range map[string]string{
		"topics --describe --topic t":                                "(?s)out of date.*majority.*Partition: 0",
		"configs --alter --topic t --add-config retention.ms=100000": "majority.*outcome is unknown",
	} {
		tools.Go(func() {
			out, err := klamm(strings.Fields(command + " --bootstrap-server " + c.Node(1).Address)...).CombinedOutput()
			if !regexp.MustCompile(want).Match(out) || (err == nil) != strings.Contains(command, "describe") {
				t.Errorf("%s: %v: %s", command, err, out)
			}
		})
	}
	tools.Wait()
}

func TestAClusterIsRecoveredAfterItsMajorityIsGone(t *testing.T) {
	for _, source := range []string{"own copy", "backup"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			c := layOut(t, rig.Combined(3, nil))
			start(t, c)
			survivor, backup := c.Node(1), filepath.Join(t.TempDir(), "backup")
			rig.Dial(t, survivor.Address).Create(rig.Topic{Name: "t", Partitions: 3})
			load := rig.StartLoad(t, c.Addrs(), "t", 3)
			load.AwaitProgress()
			expect(t, survivor, 1, "is not replaced", "backup", survivor.PropertiesFile())
			expect(t, survivor, 0, `brokers: 3, topics: 1`, "backup", backup)

			for _, lost := range c.Nodes[1:] {
				lost.Kill()
			}
			args := []string{"recover", survivor.PropertiesFile()}
			expect(t, survivor, 1, "is locked", args...)
			if source == "backup" {
				args = append(args, "--from-backup", backup)
			} else {
				awaitStatus(t, survivor, 1, `no active controller answers[^\n]*\nBroker [23] `)
			}
			survivor.Terminate()
			expect(t, survivor, 0, "Controller 1 is the only voter", args...)
			start(t, c, 1)
			awaitStatus(t, survivor, 1, "no leader, since broker 2 is down and broker 3 is down")
			for _, lost := range c.Nodes[1:] { // new machines take their places
				if err := os.RemoveAll(lost.DataDir()); err != nil {
					t.Fatal(err)
				}
			}
			start(t, c, 2, 3)
			awaitStatus(t, survivor, 0, "3 of 3 up")
			load.AwaitProgress()
			load.Verify()
		})
	}
}

func TestADecommissionAlsoMovesATopicThatIsMadeMeanwhile(t *testing.T) {
	t.Parallel()
	c := layOut(t, append(rig.Combined(1, map[string]string{"replica.fetch.max.bytes": "1024"}), rig.NodeSpec{Roles: "broker"}))
	start(t, c)
	via := c.Node(1)
	conn, leaving := rig.Dial(t, via.Address), rig.Dial(t, c.Node(2).Address)
	conn.Create(rig.Topic{Name: "early", Replicas: [][]int32{{2}}})
	for range 10 {
		leaving.Write("early", 0, strings.Repeat("x", 100<<10))
	}
	done := make(chan error, 1)
	go func() {
		done <- try(via, 0, "broker 2 is empty and unregistered", "decommission", "2", "--throttle", "1")
	}()
	rig.Eventually(t, func() error {
		if replicas := conn.Describe("early")[0].Replicas; len(replicas) != 2 {
			return fmt.Errorf("the replicas are %v", replicas)
		}
		return nil
	})
	conn.Create(rig.Topic{Name: "late", Replicas: [][]int32{{2}}})
	rig.Eventually(t, func() error { // lifts the throttle, which each plan sets anew
		for _, topic := range []string{"early", "late"} {
			rig.Ask[*kmsg.AlterConfigsResponse](conn, &kmsg.AlterConfigsRequest{
				Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}},
			})
		}
		if len(done) == 0 {
			return errors.New("the command has not ended")
		}
		return nil
	})
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	if replicas := conn.Describe("late")[0].Replicas; !slices.Equal(replicas, []int32{1}) {
		t.Errorf("the late topic is left on %v", replicas)
	}
}
