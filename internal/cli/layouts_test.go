package cli_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

// Each line of the page's commands must succeed, and print what its comment says.
func TestTheCommandsOfEachLayoutRun(t *testing.T) {
	page, err := os.ReadFile("../../docs/mirroring.md")
	if err != nil {
		t.Fatal(err)
	}
	_, layouts, _ := strings.Cut(string(page), "\n## Layouts\n")
	sections := strings.Split(layouts, "\n### ")[1:]
	if len(sections) != 4 {
		t.Fatalf("the page has %d layouts", len(sections))
	}
	for _, section := range sections {
		title, _, _ := strings.Cut(section, "\n")
		_, block, _ := strings.Cut(section, "```sh\n")
		block, _, _ = strings.Cut(block, "```")
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			east, addresses := startSites(t, title == "Stretch cluster")
			for line := range strings.Lines(addresses.Replace(block)) {
				switch command, want, _ := strings.Cut(strings.TrimSpace(line), "  # "); command {
				case "# east is lost":
					east.Kill(1)
				case "# east is back":
					east.Restart(1)
				default:
					runLayoutLine(t, command, want)
				}
			}
		})
	}
}

// startSites returns the cluster whose first node is east, and the addresses of the three sites.
func startSites(t *testing.T, isOneCluster bool) (*rig.Faulty, *strings.Replacer) {
	names := []string{"east", "west", "hub"}
	settings := func(id int) map[string]string {
		return map[string]string{"broker.rack": names[id-1], "offsets.topic.num.partitions": "2", "group.initial.rebalance.delay.ms": "0"}
	}
	if isOneCluster {
		c := rig.NewFaulty(t, 3, settings)
		return c, strings.NewReplacer("east:9092", c.Address(1), "west:9092", c.Address(2), "hub:9092", c.Address(3))
	}
	east, west, hub := rig.NewFaulty(t, 1, settings), rig.NewFaultyFrom(t, 10, 1, settings), rig.NewFaultyFrom(t, 20, 1, settings)
	return east, strings.NewReplacer("east:9092", east.Address(1), "west:9092", west.Address(1), "hub:9092", hub.Address(1))
}

func runLayoutLine(t *testing.T, command, want string) {
	run := func() error {
		shell := exec.CommandContext(rig.Context(t), "sh", "-c", command)
		shell.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		if out, err := shell.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			return errors.Join(fmt.Errorf("%s\nwant %q, got:\n%s", command, want, out), err)
		}
		return nil
	}
	if strings.Contains(command, "--describe") || strings.Contains(command, "link status") { // again and again, as a reader would
		rig.Eventually(t, run)
	} else if err := run(); err != nil {
		t.Fatal(err)
	}
}
