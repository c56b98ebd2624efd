package oracle

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

var toolClasses = map[string]string{
	"topics": "TopicCommand", "console-producer": "ConsoleProducer", "console-consumer": "consumer.ConsoleConsumer",
	"consumer-groups": "consumer.group.ConsumerGroupCommand", "configs": "ConfigCommand", "get-offsets": "GetOffsetShell",
	"delete-records": "DeleteRecordsCommand", "reassign-partitions": "reassign.ReassignPartitionsCommand",
	"leader-election": "LeaderElectionCommand", "log-dirs": "LogDirsCommand", "transactions": "TransactionsCommand",
	"broker-api-versions": "BrokerApiVersionsCommand", "dump-log": "DumpLogSegments",
	"producer-perf-test": "ProducerPerformance", "consumer-perf-test": "ConsumerPerformance",
	"metadata-quorum": "MetadataQuorumCommand", "features": "FeatureCommand", "cluster": "ClusterTool", "acls": "AclCommand",
}

// toolbox runs a tool, and returns its standard output or why it failed.
type toolbox func(tool, input string, args []string) (string, error)

func klammTools(tool, input string, args []string) (string, error) {
	var notices bytes.Buffer
	cmd := exec.Command(klammBinary, append([]string{tool}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &notices
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &notices)
	}
	return string(out), err
}

// javaTools runs Kafka's tools in one JVM, which lasts as long as the test.
func javaTools(t *testing.T) toolbox {
	cmd := harness.Java(harness.Kafka44, append([]string{"-Dlog4j2.level=OFF"}, harness.QuickStart...), filepath.Join("testdata", "Tools.java"))
	commands, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	var notices bytes.Buffer
	cmd.Stderr = &notices
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("the end of what Kafka's tools said:\n%s", notices.Bytes()[max(notices.Len()-2000, 0):])
		}
	})
	results := bufio.NewReader(output)
	return func(tool, input string, args []string) (string, error) {
		words := append([]string{toolClasses[tool], input}, args...)
		for i, word := range words {
			words[i] = base64.StdEncoding.EncodeToString([]byte(word))
		}
		_, _ = io.WriteString(commands, strings.Join(words, " ")+"\n")
		line, err := results.ReadString('\n')
		status, encoded, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		out, _ := base64.StdEncoding.DecodeString(encoded)
		if err == nil && status != "0" {
			err = fmt.Errorf("exit status %s: %s", status, out)
		}
		return string(out), err
	}
}

// user plays a script with one toolbox on one side. In a command, @ stands for a prefix of names that is the user's own.
// It is given --bootstrap-server, unless it names $broker or $controller.
type user struct {
	*side
	tools  toolbox
	prefix string
	input  string // for the next command
	seen   []printed
}

type printed struct {
	command string
	lines   []string
}

// compareTools plays a script with Kafka's tools and with Klamm's, and returns what Kafka's printed.
func (s *side) compareTools(java toolbox, script func(u *user)) []printed {
	theirs, ours := &user{side: s, tools: java, prefix: s.name("java-")}, &user{side: s, tools: klammTools, prefix: s.name("ours-")}
	script(theirs)
	script(ours)
	for i, want := range theirs.seen {
		if got := ours.seen[i].lines; !slices.Equal(got, want.lines) {
			s.t.Errorf("on Kafka: %t: %s\nKafka's tool: %q\nKlamm's tool: %q", s.isKafka(), want.command, want.lines, got)
		}
	}
	return theirs.seen
}

func (u *user) try(command string) (string, error) {
	words := strings.Fields(strings.NewReplacer("@", u.prefix, "$broker", u.address(), "$controller", u.cluster.Node(1).ControllerAddress).Replace(command))
	args, input := words[1:], u.input
	if u.input = ""; words[0] != "dump-log" && !strings.Contains(command, " $") {
		args = append([]string{"--bootstrap-server", u.address()}, args...)
	}
	return u.tools(words[0], input, args)
}

// run keeps what a command prints, less what the masks match. The order of lines counts.
func (u *user) run(command string, masks ...string) {
	u.t.Helper()
	u.runUntil(``, command, masks...)
}

// runUnordered is run for a tool of Kafka's that prints in the order of a hash table.
func (u *user) runUnordered(command string, masks ...string) {
	u.t.Helper()
	u.run(command, masks...)
	slices.Sort(u.seen[len(u.seen)-1].lines)
}

// runUntil repeats a command until its output matches, since Kafka answers many changes before they show.
func (u *user) runUntil(pattern, command string, masks ...string) {
	u.t.Helper()
	var out string
	rig.Eventually(u.t, func() (err error) {
		if out, err = u.try(command); err != nil && pattern == "" {
			u.t.Fatalf("%s (by %s): %v", command, u.prefix, err)
		} else if err == nil && !regexp.MustCompile(pattern).MatchString(out) {
			err = fmt.Errorf("%s (by %s) printed %q", command, u.prefix, out)
		}
		return err
	})
	out = strings.NewReplacer(u.prefix, "@", u.address(), "ADDRESS").Replace(out)
	var lines []string
	for line := range strings.Lines(out) {
		line = canonical(line)
		for _, mask := range masks {
			line = regexp.MustCompile(mask).ReplaceAllString(line, "")
		}
		if line = strings.TrimRight(padding.ReplaceAllString(line, "$1"), " \n"); line != "" || len(masks) == 0 {
			lines = append(lines, line)
		}
	}
	u.seen = append(u.seen, printed{paths.ReplaceAllString(command, "FILE"), lines})
}

var padding, paths = regexp.MustCompile(` +([ \t])`), regexp.MustCompile(`/\S+`)

// canonical sorts the keys of a line of JSON.
func canonical(line string) string {
	var value map[string]any
	if json.Unmarshal([]byte(line), &value) != nil {
		return line
	}
	text, _ := json.Marshal(value)
	return string(text)
}

// file returns the path of a new file with this text.
func (u *user) file(text string) string {
	path := filepath.Join(u.t.TempDir(), "input")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "@", u.prefix)), 0o600); err != nil {
		u.t.Fatal(err)
	}
	return path
}

func (u *user) createTopic(name, flags string) {
	u.t.Helper()
	u.run("topics --create --topic @" + name + " " + flags)
	u.awaitTopic(u.prefix + name)
}
