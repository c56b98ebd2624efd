package main

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// runUntil starts a command, and returns what it prints up to the line that holds last. The test ends it with SIGTERM.
func runUntil(t *testing.T, cmd *exec.Cmd, last string) (printed string, terminate func()) {
	t.Helper()
	out, err := cmd.StdoutPipe()
	if cmd.Stderr == nil {
		cmd.Stderr = t.Output()
	}
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start", cmd)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	for lines := bufio.NewScanner(out); !strings.Contains(printed, last); printed += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("the command ended after printing:\n%s", printed)
		}
	}
	return printed, func() {
		t.Helper()
		if _ = cmd.Process.Signal(syscall.SIGTERM); cmd.Wait() != nil {
			t.Errorf("after SIGTERM: %v", cmd.ProcessState)
		}
	}
}

func TestWithNoFileItSaysWhereItListensAndKeepsItsData(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for run := range int64(2) {
		cmd := klamm("server", "--override", "listeners=PLAINTEXT://localhost:0")
		cmd.Dir = dir
		printed, terminate := runUntil(t, cmd, "durability:")
		if !strings.Contains(printed, filepath.Join(dir, "klamm-data")) {
			t.Errorf("the full path of the data is missing from:\n%s", printed)
		}
		if strings.Contains(printed, "no earlier data") != (run == 0) {
			t.Errorf("run %d does not tell whether it found data:\n%s", run, printed)
		}
		c := rig.Dial(t, regexp.MustCompile(`localhost:\d+`).FindString(printed))
		if run == 0 {
			c.Create(rig.Topic{Name: "t"})
		}
		if offset := c.Write("t", 0, "x"); offset != run {
			t.Errorf("run %d wrote offset %d", run, offset)
		}
		terminate()
	}
}

func TestPartitionsSpreadOverSeveralDirectories(t *testing.T) {
	c := layOut(t, rig.Combined(1, nil))
	p := c.Node(1)
	p.Properties["log.dirs"] += "," + filepath.Join(p.Dir, "second")
	start(t, c)
	conn := rig.Dial(t, p.Address)
	conn.Create(rig.Topic{Name: "t", Partitions: 4})
	for i := range int32(4) {
		conn.Write("t", i, "x")
	}
	p.Kill()
	start(t, c)
	dirs := rig.Ask[*kmsg.DescribeLogDirsResponse](rig.Dial(t, p.Address), &kmsg.DescribeLogDirsRequest{Version: 4}).Dirs
	if len(dirs) != 2 {
		t.Fatalf("%d directories are described", len(dirs))
	}
	for _, dir := range dirs {
		if held := dir.Topics[0].Partitions; len(held) != 2 || held[0].Size == 0 || held[1].Size == 0 {
			t.Errorf("%s holds %+v, want two written partitions", dir.Dir, held)
		}
	}
}

func TestAFaultAtStartUpIsOneLineThatNamesItsCause(t *testing.T) {
	running := layOut(t, rig.Combined(1, nil))
	start(t, running)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	kafkaDir := t.TempDir()
	if err := os.WriteFile(filepath.Join(kafkaDir, "meta.properties"), []byte("version=1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for override, want := range map[string]string{
		"num.partitions=many":                            "num.partitions",
		"listeners=PLAINTEXT://" + taken.Addr().String(): "the port is taken",
		"log.dirs=" + running.Node(1).DataDir():          "is locked",
		"log.dirs=" + kafkaDir:                           "Apache Kafka",
		"listeners=SSL://127.0.0.1:0":                    "SSL",
		"authorizer.class.name=some.Authorizer":          "authorizer.class.name",
	} {
		cmd := klamm("server", "--override", "listeners=PLAINTEXT://127.0.0.1:0", "--override", override)
		cmd.Dir = t.TempDir()
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != 1 || strings.Count(string(out), "\n") != 1 || !strings.Contains(string(out), want) {
			t.Errorf("%s: %v after printing %q, want status 1 and one line with %q", override, cmd.ProcessState, out, want)
		}
	}
}

func TestUnknownKeysAndAnEvenQuorumGetWarnings(t *testing.T) {
	c := layOut(t, rig.Combined(2, map[string]string{"num.partition": "3", "group.share.max.size": "10"}))
	start(t, c)
	for _, want := range []string{"num.partitions", "group.share.max.size", "even"} {
		if !regexp.MustCompile(`WARN.*` + want).MatchString(c.Node(1).Output() + c.Node(2).Output()) {
			t.Errorf("no warning holds %q", want)
		}
	}
}

func TestDevRunsAClusterAndLeavesNothing(t *testing.T) {
	cmd, temp := klamm("dev", "--brokers", "3", "--port", "0"), t.TempDir()
	cmd.Env = append(cmd.Env, "TMPDIR="+temp)
	printed, terminate := runUntil(t, cmd, "bootstrap.servers=")
	addresses := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(printed, -1)
	rig.Dial(t, addresses[2]).Create(rig.Topic{Name: "t"})
	p := rig.Dial(t, addresses[0]).Describe("t")[0]
	if rig.Dial(t, addresses[p.LeaderID-1]).Write("t", 0, "x"); len(p.ISR) != 3 {
		t.Errorf("the ISR is %v", p.ISR)
	}
	terminate()
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
