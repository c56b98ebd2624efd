package rig

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// LastRunning returns the last node that runs, which does not coordinate links if there is another.
func (c *Faulty) LastRunning() int {
	for id := len(c.IDs()); id > 0; id-- {
		if c.Node(id) != nil {
			return id
		}
	}
	c.t.Fatal("no node runs")
	return 0
}

// Image returns the metadata of the last node that runs.
func (c *Faulty) Image() *metadata.Image { return c.Node(c.LastRunning()).Replicas().Image() }

// TryLink sends a command to the last node that runs.
func (c *Faulty) TryLink(command admin.LinkCommand) (*admin.LinkReport, error) {
	broker := wire.NewClient(wire.DialTCP, c.Address(c.LastRunning()), "rig")
	defer broker.Close()
	return admin.CommandLinks(Context(c.t), broker, command)
}

// Link is TryLink for a command that must succeed.
func (c *Faulty) Link(command admin.LinkCommand) *admin.LinkReport {
	c.t.Helper()
	report, err := c.TryLink(command)
	if err != nil {
		c.t.Fatalf("%s: %v", command.Verb, err)
	}
	return report
}

// AwaitRole waits until the cluster has a role in its pair.
func (c *Faulty) AwaitRole(want metadata.Role) {
	c.t.Helper()
	Eventually(c.t, func() error {
		if got := c.Image().Role(); got != want {
			return fmt.Errorf("the cluster is %s, not %s", got, want)
		}
		return nil
	})
}

// AwaitInSync waits until every replica is in sync, so that any node may be killed.
func (c *Faulty) AwaitInSync() {
	c.t.Helper()
	Eventually(c.t, func() error {
		for topic := range c.Image().Topics() {
			for i, p := range topic.Partitions() {
				if len(p.ISR) != len(p.Replicas) {
					return fmt.Errorf("%s-%d has the ISR %v", topic.Name, i, p.ISR)
				}
			}
		}
		return nil
	})
}

// Crash is the death of a pair's coordinator just as a step of a switchover has been committed.
type Crash struct {
	// Step is the role that one of the clusters has reached. Yielding and Standby are the old primary's.
	Step metadata.Role
	// OfPeer kills the coordinator of the other cluster.
	OfPeer bool
}

// Crashes returns one for each step, on one side.
func Crashes(ofPeer bool) (all []*Crash) {
	for _, step := range []metadata.Role{metadata.TakingOver, metadata.Yielding, metadata.Demoting, metadata.Standby, metadata.Primary} {
		all = append(all, &Crash{step, ofPeer})
	}
	return all
}

// SwitchOver swaps the roles of a pair, through a crash unless that is nil. It returns once progress has, which is
// called while the node is still down.
func SwitchOver(link string, primary, standby *Faulty, crash *Crash, progress func()) {
	primary.t.Helper()
	primary.AwaitInSync()
	standby.AwaitInSync()
	stepping, victim := standby, primary
	killed := make(chan struct{})
	if crash != nil {
		if crash.Step == metadata.Yielding || crash.Step == metadata.Standby {
			stepping, victim = primary, standby
		}
		if !crash.OfPeer {
			victim = stepping
		}
		var once sync.Once
		defer stepping.OnLog(nil)
		stepping.OnLog(func(line string) {
			if strings.Contains(line, "role has changed") && strings.Contains(strings.ReplaceAll(line, `"`, ""), "role="+crash.Step.String()) {
				once.Do(func() {
					go func() {
						victim.Kill(1)
						close(killed)
					}()
					time.Sleep(20 * time.Millisecond) // the step's reply is held back meanwhile
				})
			}
		})
	}
	standby.Link(admin.LinkCommand{Verb: admin.LinkSwitchover, Name: link})
	primary.AwaitRole(metadata.Standby)
	if progress(); crash != nil {
		select {
		case <-killed:
			victim.Restart(1)
		case <-time.After(Patience):
			primary.t.Fatalf("the step to %s was never logged", crash.Step)
		}
	}
}
