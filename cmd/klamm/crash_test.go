package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

const partitions = 6

// underLoad starts a cluster, runs faults while an idempotent producer writes to it, and checks what it then holds.
func underLoad(t *testing.T, specs []rig.NodeSpec, faults func(c *rig.Processes, load *rig.Load)) {
	t.Helper()
	c := layOut(t, specs)
	start(t, c)
	broker := c.Nodes[len(c.Nodes)-1]
	rig.Dial(t, broker.Address).Create(rig.Topic{Name: "t", Partitions: partitions, Config: map[string]string{"segment.ms": "200"}})
	load := rig.StartLoad(t, c.Addrs(), "t", partitions)
	load.AwaitProgress()
	faults(c, load)
	load.AwaitProgress()
	load.Verify()
	expectIdenticalReplicas(t, c, broker)
}

// inTurn takes each node down, and brings it back.
func inTurn(t *testing.T, down func(*rig.Process)) func(*rig.Processes, *rig.Load) {
	return func(c *rig.Processes, load *rig.Load) {
		for _, p := range c.Nodes {
			down(p)
			load.AwaitProgress()
			if start(t, c, p.ID); p.Address != "" {
				awaitHealthy(t, p)
			}
		}
	}
}

func TestALoneNodeLosesNothingToKill9(t *testing.T) {
	underLoad(t, rig.Combined(1, nil), func(c *rig.Processes, load *rig.Load) {
		for range 5 {
			c.Node(1).Kill()
			start(t, c)
			load.AwaitProgress()
		}
	})
}

func TestKillingEachNodeInTurnLosesNothing(t *testing.T) {
	for name, specs := range map[string][]rig.NodeSpec{
		"three combined": rig.Combined(3, nil),
		"five combined":  rig.Combined(5, nil),
		"synced":         rig.Combined(3, map[string]string{"log.flush.interval.messages": "1"}),
		"separate":       slices.Concat(slices.Repeat([]rig.NodeSpec{{Roles: "controller"}}, 3), slices.Repeat([]rig.NodeSpec{{Roles: "broker"}}, 3)),
	} {
		t.Run(name, func(t *testing.T) { underLoad(t, specs, inTurn(t, (*rig.Process).Kill)) })
	}
}

func TestKillingEveryNodeAtOnceLosesNothing(t *testing.T) {
	underLoad(t, rig.Combined(3, nil), func(c *rig.Processes, load *rig.Load) {
		for range 2 {
			for _, p := range c.Nodes {
				p.Kill()
			}
			start(t, c)
			load.AwaitProgress()
		}
	})
}

func TestARollingRestartFailsNoSend(t *testing.T) {
	underLoad(t, rig.Combined(3, nil), inTurn(t, func(p *rig.Process) {
		if status := p.Terminate(); status != 0 || strings.Contains(p.Output(), "without handing over") {
			t.Errorf("node %d exited with %d", p.ID, status)
		}
	}))
}

func TestWipingEachNodeInTurnLosesNothing(t *testing.T) {
	underLoad(t, rig.Combined(3, nil), func(c *rig.Processes, load *rig.Load) {
		for _, p := range c.Nodes {
			if p.Kill(); os.RemoveAll(p.DataDir()) != nil {
				t.Fatal("cannot wipe", p.DataDir())
			}
			start(t, c, p.ID)
			awaitHealthy(t, p)
			awaitCaughtUpVoters(t, p, 3)
			load.AwaitProgress()
		}
	})
}

func TestAFrozenNodeIsReplacedAndRejoins(t *testing.T) {
	underLoad(t, rig.Combined(3, nil), func(c *rig.Processes, load *rig.Load) {
		frozen := c.Node(int(describeQuorum(t, c.Node(1)).LeaderID))
		if err := frozen.Pause(); errors.Is(err, errors.ErrUnsupported) {
			t.Skip("processes cannot be frozen here")
		}
		witness := rig.Dial(t, c.Node(frozen.ID%3+1).Address)
		rig.Eventually(t, func() error {
			for _, p := range witness.Describe("t") {
				if p.LeaderID < 0 || int(p.LeaderID) == frozen.ID {
					return fmt.Errorf("no new leader: %+v", p)
				}
			}
			return nil
		})
		if err := frozen.Resume(); err != nil {
			t.Fatal(err)
		}
	})
}
