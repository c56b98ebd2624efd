package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

// asKlamm in the environment makes the test binary the klamm command.
const asKlamm = "TEST_AS_KLAMM=1"

func TestMain(m *testing.M) {
	if slices.Contains(os.Environ(), asKlamm) {
		main()
	}
	os.Exit(m.Run())
}

func klamm(args ...string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), asKlamm)
	return cmd
}

func layOut(t *testing.T, specs []rig.NodeSpec) *rig.Processes {
	t.Helper()
	program := rig.Program{Name: "Klamm", Server: func(file string) *exec.Cmd { return klamm("server", file) }}
	c, err := rig.NewProcesses(program, t.TempDir(), specs)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		for _, p := range c.Nodes {
			if out := p.Output(); t.Failed() || bytes.Contains([]byte(out), []byte("DATA RACE")) {
				t.Errorf("node %d printed:\n%s", p.ID, out)
			}
		}
	})
	return c
}

func start(t *testing.T, c *rig.Processes, ids ...int) {
	t.Helper()
	if err := c.Start(rig.Context(t), ids...); err != nil {
		t.Fatal(err)
	}
}

// awaitHealthy waits until a broker sees every replica of "t" in sync.
func awaitHealthy(t *testing.T, via *rig.Process) {
	t.Helper()
	conn := rig.Dial(t, via.Address)
	rig.Eventually(t, func() error {
		for _, p := range conn.Describe("t") {
			if len(p.ISR) != len(p.Replicas) {
				return fmt.Errorf("not in sync: %+v", p)
			}
		}
		return nil
	})
}

func expectIdenticalReplicas(t *testing.T, c *rig.Processes, via *rig.Process) {
	t.Helper()
	awaitHealthy(t, via)
	for _, p := range rig.Dial(t, via.Address).Describe("t") {
		var logs [][]byte
		for _, id := range p.Replicas {
			stored, err := rig.Stored(vfs.OS(), c.Node(int(id)).DataDir(), "t", int(p.Partition))
			if logs = append(logs, stored); err != nil || len(stored) == 0 || !bytes.Equal(stored, logs[0]) {
				t.Errorf("partition %d: the %d bytes on broker %d differ from the first replica's %d (%v)", p.Partition, len(stored), id, len(logs[0]), err)
			}
		}
	}
}
