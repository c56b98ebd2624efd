package harness

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/rig"
)

// WithKlamm builds klamm into a directory that lasts while a suite runs.
func WithKlamm(suite string, run func(dir, binary string) error) error {
	dir, err := os.MkdirTemp("", "klamm-"+suite+"-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := rig.BuildKlamm(dir)
	if err != nil {
		return err
	}
	return run(dir, binary)
}

// LayOut returns a cluster that is not yet started. It ends with the test, which if it fails logs what the nodes printed.
func LayOut(t *testing.T, program rig.Program, specs []rig.NodeSpec) *rig.Processes {
	t.Helper()
	processes, err := rig.NewProcesses(program, t.TempDir(), specs)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		processes.Close()
		for _, p := range processes.Nodes {
			if t.Failed() {
				t.Logf("%s node %d printed:\n%s", program.Name, p.ID, LastLines(p.Output()))
			}
		}
	})
	return processes
}

// FreeAddress returns an address on loopback that is kept for the test.
func FreeAddress(t *testing.T) string {
	t.Helper()
	port, release, err := node.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return fmt.Sprint("127.0.0.1:", port)
}

// LastLines returns as much of a program's output as a failure should show.
func LastLines(output string) string {
	lines := strings.Split(output, "\n")
	return strings.Join(lines[max(0, len(lines)-80):], "\n")
}
