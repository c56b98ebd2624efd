//go:build linux

// Package release checks what a user is given: the packages, the files for containers, the manual's commands, and
// the way from one release to the next.
package release

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

var (
	// clone is a git clone of the working tree, with its changes committed as commit.
	clone, commit string
	// binary is what `go install ./cmd/klamm` has made of it.
	binary string
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "klamm-release-")
	if err == nil {
		err = cloneAndInstall(dir)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	os.RemoveAll(dir)
	os.Exit(status)
}

func cloneAndInstall(dir string) error {
	clone, binary = filepath.Join(dir, "klamm"), filepath.Join(dir, "bin", "klamm")
	// These are the flags of a release, so that all builds here share one compilation.
	for name, value := range map[string]string{"GOFLAGS": "-trimpath", "CGO_ENABLED": "0", "GOBIN": filepath.Dir(binary)} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	script := exec.Command("sh", "-ec", `
		chmod 755 "$0"
		git init -q --bare "$0/origin"
		git --git-dir "$0/origin" --work-tree . add -A
		git --git-dir "$0/origin" --work-tree . -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -q -m test
		git clone -q "file://$0/origin" "$0/klamm"
		cd "$0/klamm"
		go install ./cmd/klamm
		git rev-parse HEAD`, dir)
	script.Dir, script.Stderr = "../..", os.Stderr
	out, err := script.Output()
	commit = strings.TrimSpace(string(out))
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shipped returns a file of the project.
func shipped(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(clone, name))
	must(t, err)
	return string(content)
}

// shell returns a command line that is to run in dir.
func shell(t *testing.T, dir, line string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "bash", "-o", "pipefail", "-ec", line)
	cmd.Dir = dir
	rig.DieWithParent(cmd)
	return cmd
}

// try runs a command, which must succeed and print want.
func try(cmd *exec.Cmd, want string) error {
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
		return fmt.Errorf("%s\nwant %q, got %w:\n%s", cmd, want, err, out)
	}
	return nil
}

// isolate gives the processes that the test's goroutine starts their own loopback and mounts, so that they can take
// the default ports. That takes root. The thread ends with the test.
func isolate(t *testing.T) {
	runtime.LockOSThread()
	if err := syscall.Unshare(syscall.CLONE_NEWNET | syscall.CLONE_NEWNS); err != nil {
		t.Skipf("cannot make namespaces: %v", err)
	}
	must(t, try(shell(t, "/", "mount --make-rprivate / && ip link set lo up"), ""))
}

// stranger runs commands as a user who is not root, in an empty home.
type stranger struct {
	t          *testing.T
	home, path string
}

const nobody = 65534

func newStranger(t *testing.T, bin string) stranger {
	home, err := os.MkdirTemp("", "klamm-home-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	must(t, os.Chown(home, nobody, nobody))
	return stranger{t, home, strings.Join([]string{filepath.Join(home, ".local/bin"), bin, "/usr/bin", "/bin"}, ":")}
}

func (s stranger) shell(line string) *exec.Cmd {
	cmd := shell(s.t, s.home, line)
	cmd.Env, cmd.SysProcAttr.Credential = []string{"HOME=" + s.home, "PATH=" + s.path}, &syscall.Credential{Uid: nobody, Gid: nobody}
	return cmd
}

// server is a process that runs until it is stopped.
type server struct {
	cmd *exec.Cmd
	mu  sync.Mutex
	out bytes.Buffer
}

func launch(t *testing.T, cmd *exec.Cmd) *server {
	s := &server{cmd: cmd}
	cmd.Stdout, cmd.Stderr = s, s
	must(t, cmd.Start())
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if t.Failed() {
			t.Logf("%s printed:\n%s", cmd, s.output())
		}
	})
	return s
}

func (s *server) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.Write(p)
}

func (s *server) output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.String()
}

func (s *server) awaitReady(t *testing.T) *server {
	t.Helper()
	rig.Eventually(t, func() error {
		if !strings.Contains(s.output(), "is ready") {
			return fmt.Errorf("%s is not ready", s.cmd)
		}
		return nil
	})
	return s
}

func (s *server) stop(t *testing.T) {
	t.Helper()
	must(t, s.cmd.Process.Signal(syscall.SIGTERM))
	must(t, s.cmd.Wait())
}
