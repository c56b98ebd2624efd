package interop

import (
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestJavaMovesALiveGroupBetweenTheProtocols(t *testing.T) {
	t.Parallel()
	var stages []string
	read := 0
	for _, line := range run(t, kafka44.command("testdata/ConsumerGroups.java", server, createTopic(t, 6))) {
		switch words := strings.Fields(line); {
		case strings.HasPrefix(line, "read again"), strings.HasPrefix(line, "two owners"):
			t.Error(line)
		case strings.HasPrefix(line, "read "):
			read++
		case strings.HasPrefix(line, "stage "):
			stages = append(stages, words[1])
		}
	}
	if want := []string{"Classic", "Consumer", "Consumer", "Consumer", "Classic", "Consumer"}; !slices.Equal(stages, want) || read != 6*12+1 {
		t.Errorf("read %d records, in the stages %v", read, stages)
	}
}

func TestConfluentKafkaPythonUnderTheConsumerProtocol(t *testing.T) {
	client{[]string{"none"}, franzGo.produce, func(t *testing.T, topic, group string, count int) []string {
		return run(t, exec.Command(python, "testdata/confluent_pattern.py", server, "^"+topic+".*", group, strconv.Itoa(count)))
	}}.test(t)
}

func TestToolsSeeAConsumerGroupAsKafkasDo(t *testing.T) {
	t.Parallel()
	name := createTopic(t, 2)
	franzGo.produce(t, name, "none", keyedRecords("k", 10))
	member := rig.NewClient(t, cluster.Addrs(), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.ServerSideBalancer(), kgo.DisableAutoCommit())
	for read, ctx := 0, rig.Context(t); read < 10 && ctx.Err() == nil; {
		read += member.PollFetches(ctx).NumRecords()
	}
	if err := member.CommitUncommittedOffsets(rig.Context(t)); err != nil {
		t.Fatal(err)
	}
	words := func(cmd *exec.Cmd) string { return strings.Join(strings.Fields(strings.Join(run(t, cmd), " ")), " ") }
	for view, pattern := range map[string]string{"--members": name + `:0,1 \d+ ` + name + ":0,1", "--state": "uniform Stable"} {
		args := []string{"--bootstrap-server", server, "--describe", "--group", name, view, "--verbose"}
		ours, theirs := words(exec.Command(klammBinary, append([]string{"consumer-groups"}, args...)...)), words(kafka44.command(kafka44.groups, args...))
		if !strings.HasSuffix(theirs, ours) || !regexp.MustCompile(pattern).MatchString(ours) {
			t.Errorf("with %s, Kafka's tool printed\n%s\nand Klamm's\n%s", view, theirs, ours)
		}
	}

	configs := func(args ...string) string {
		return words(exec.Command(klammBinary, append([]string{"configs", "--bootstrap-server", server, "--entity-type", "groups", "--entity-name", name}, args...)...))
	}
	configs("--alter", "--add-config", "consumer.session.timeout.ms=50000")
	if got := configs("--describe"); !strings.Contains(got, "consumer.session.timeout.ms=50000") {
		t.Errorf("the group's settings: %s", got)
	}
}
