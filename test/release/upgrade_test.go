//go:build linux

package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig"
)

// buildNextRelease returns a binary that has one more metadata version, and exists nowhere but here.
func buildNextRelease(t *testing.T) string {
	const file, constant = "internal/metadata/features.go", "const LatestVersion int16 = "
	dir := t.TempDir()
	source := strings.Replace(shipped(t, file), constant, constant+"1 + ", 1)
	overlay := fmt.Sprintf(`{"Replace": {%q: %q}}`, file, filepath.Join(dir, "features.go"))
	must(t, os.WriteFile(filepath.Join(dir, "features.go"), []byte(source), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), []byte(overlay), 0o600))
	must(t, try(shell(t, clone, fmt.Sprintf("go build -overlay %s/overlay.json -o %[1]s ./cmd/klamm", dir)), ""))
	return filepath.Join(dir, "klamm")
}

// upgrading is three combined nodes and a broker, each of which starts the binary that is installed for it.
type upgrading struct {
	*rig.Processes
	t         *testing.T
	next      string
	installed map[string]string // by properties file
}

// tool runs a tool of the next release on one broker.
func (u *upgrading) tool(via int, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(rig.Context(u.t), u.next, args...)
	cmd.Env = []string{"KLAMM_BOOTSTRAP_SERVER=" + u.Node(via).Address}
	return cmd
}

// roll restarts nodes with a binary, as docs/production.md says.
func (u *upgrading) roll(load *rig.Load, program string, ids ...int) {
	u.t.Helper()
	for _, id := range ids {
		if status := u.Node(id).Terminate(); status != 0 {
			u.t.Fatalf("node %d stopped with status %d", id, status)
		}
		u.installed[u.Node(id).PropertiesFile()] = program
		must(u.t, u.Start(rig.Context(u.t), id))
		rig.Eventually(u.t, func() error { return try(u.tool(id, "cluster", "status"), "") })
		load.AwaitProgress()
	}
}

func (u *upgrading) expectVersion(want int16) {
	u.t.Helper()
	level := regexp.MustCompile(fmt.Sprintf(`metadata\.version.*FinalizedVersionLevel: %d `, want))
	for _, node := range u.Nodes {
		rig.Eventually(u.t, func() error {
			if out, err := u.tool(node.ID, "features", "describe").CombinedOutput(); err != nil || !level.Match(out) {
				return fmt.Errorf("node %d is not at version %d: %w\n%s", node.ID, want, err, out)
			}
			return nil
		})
	}
}

func (u *upgrading) expectRefusal(want string, args ...string) {
	u.t.Helper()
	if out, err := u.tool(1, args...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
		u.t.Fatalf("%v: want a refusal with %q, got %v:\n%s", args, want, err, out)
	}
}

func TestAnUpgradeRollsAndRollsBackUntilItIsFinalized(t *testing.T) {
	u := &upgrading{t: t, next: buildNextRelease(t), installed: map[string]string{}}
	program := rig.Program{Name: "Klamm", Server: func(file string) *exec.Cmd { return exec.Command(u.installed[file], "server", file) }}
	// Frequent snapshots, so that each release reads those of the other.
	settings := map[string]string{"metadata.log.max.record.bytes.between.snapshots": "2048"}
	var err error
	u.Processes, err = rig.NewProcesses(program, t.TempDir(), append(rig.Combined(3, settings), rig.NodeSpec{Roles: "broker"}))
	must(t, err)
	t.Cleanup(func() {
		u.Close()
		for _, node := range u.Nodes {
			if t.Failed() {
				t.Logf("node %d printed:\n%s", node.ID, node.Output())
			}
		}
	})
	for _, node := range u.Nodes {
		u.installed[node.PropertiesFile()] = binary
	}
	must(t, u.Start(rig.Context(t)))
	must(t, try(u.tool(1, "topics", "--create", "--topic", "t", "--partitions", "4"), ""))
	load := rig.StartLoad(t, u.Addrs(), "t", 4)

	u.roll(load, u.next, 1, 2, 3)
	u.expectRefusal("broker 4", "features", "upgrade")
	u.roll(load, u.next, 4)
	u.expectVersion(metadata.LatestVersion)
	must(t, try(u.tool(1, "topics", "--create", "--topic", "made-by-the-next"), ""))

	u.roll(load, binary, 4, 3, 2, 1)
	must(t, try(u.tool(1, "topics", "--list"), "made-by-the-next"))

	u.roll(load, u.next, 4, 1, 2, 3)
	must(t, try(u.tool(1, "features", "upgrade"), "metadata.version was upgraded"))
	u.expectVersion(metadata.LatestVersion + 1)
	u.expectRefusal("metadata.version", "features", "downgrade", "--unsafe", "--feature", fmt.Sprint("metadata.version=", metadata.LatestVersion))

	// Now the former release refuses to run, and harms nothing by trying.
	for _, id := range []int{3, 4} {
		node := u.Node(id)
		node.Terminate()
		out, err := exec.CommandContext(rig.Context(t), binary, "server", node.PropertiesFile()).CombinedOutput()
		if err == nil || !regexp.MustCompile(`(?m)^klamm: .*metadata.version`).Match(out) {
			t.Fatalf("the former release on node %d: %v\n%s", id, err, out)
		}
		must(t, u.Start(rig.Context(t), id))
		rig.Eventually(t, func() error { return try(u.tool(id, "cluster", "status"), "") })
	}
	load.AwaitProgress()
	load.Verify()
}
