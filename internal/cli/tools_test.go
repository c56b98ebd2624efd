package cli_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/klamm-io/klamm/internal/cli"
	"github.com/klamm-io/klamm/klammtest"
)

func TestMain(m *testing.M) {
	klamm := func() { os.Exit(cli.Main(os.Args)) }
	testscript.Main(m, map[string]func(){"klamm": klamm, "kafka-topics.sh": klamm})
}

// TestTools runs the scripts in testdata/tools, each of which may start a cluster of its own.
func TestTools(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/tools",
		Setup: func(env *testscript.Env) error {
			env.Values["t"] = env.T()
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster": startCluster, "stop-broker": stopBroker, "eventually": eventually, "write": write, "lines": lines, "utf16": toUTF16,
			"unread": unread,
		},
	})
}

// cluster N [key=value...] starts N brokers, and sets KLAMM_BOOTSTRAP_SERVER and DIR.
func startCluster(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[0])
	ts.Check(err)
	settings := map[string]string{"offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2"}
	for _, pair := range args[1:] {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	cluster := klammtest.NewCluster(ts.Value("t").(testing.TB), n, klammtest.WithSettings(settings))
	clusters.Store(ts, cluster)
	ts.Setenv("KLAMM_BOOTSTRAP_SERVER", cluster.Addr(1))
	ts.Setenv("DIR", cluster.Dir(1))
}

var clusters sync.Map // by script

func stopBroker(ts *testscript.TestScript, _ bool, args []string) {
	id, err := strconv.Atoi(args[0])
	ts.Check(err)
	cluster, _ := clusters.Load(ts)
	cluster.(*klammtest.Cluster).Stop(id)
}

// eventually PATTERN ARG... runs klamm until it succeeds with output that matches.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(time.Minute); ts.Exec("klamm", args[1:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")); {
		if time.Now().After(deadline) {
			ts.Fatalf("never matched %s", args[0])
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// unread ARG... runs klamm with a standard output whose reader has left.
func unread(ts *testscript.TestScript, _ bool, args []string) {
	reader, writer, err := os.Pipe()
	ts.Check(errors.Join(err, reader.Close()))
	defer writer.Close()
	command := exec.Command("klamm", args...)
	command.Dir, command.Stdout, command.Stderr = ts.MkAbs("."), writer, ts.Stderr()
	command.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "KLAMM_BOOTSTRAP_SERVER="+ts.Getenv("KLAMM_BOOTSTRAP_SERVER"))
	ts.Check(command.Run())
}

// write FILE TEXT writes text with Go's escapes.
func write(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(args[1], `"`, `\"`) + `"`)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
}

// lines FILE SIZE... writes lines of these sizes, or for SIZExCOUNT, that many.
func lines(ts *testscript.TestScript, _ bool, args []string) {
	var text strings.Builder
	for _, arg := range args[1:] {
		size, count := 0, 1
		_, _ = fmt.Sscanf(arg, "%dx%d", &size, &count)
		text.WriteString(strings.Repeat(strings.Repeat("x", size)+"\n", count))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text.String()), 0o600))
}

// utf16 FILE saves a file again as PowerShell does.
func toUTF16(ts *testscript.TestScript, _ bool, args []string) {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(ts.ReadFile(args[0]), "\n", "\r\n"))) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o600))
}
