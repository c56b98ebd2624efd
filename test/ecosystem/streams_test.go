package ecosystem

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

const (
	streamsGroup      = "app"
	streamsPartitions = 3
	users             = 20
)

// clicks is the input of testdata/Clicks.java, and the output that it must lead to.
type clicks struct{ start time.Time }

func (clicks) user(click int) string   { return fmt.Sprint("user-", click%users) }
func (clicks) region(click int) string { return fmt.Sprint("region-", click%users%7) }

func (c clicks) time(click int) time.Time {
	return c.start.Add(time.Duration(click+1) * 100 * time.Millisecond)
}

func (c clicks) located(count int) []string {
	return items(count, func(click int) string { return fmt.Sprint(click, " ", c.region(click)) })
}

// counts returns every update of every window: 1, 2, 3 and so on, each once.
func (c clicks) counts(count int) []string {
	windows := map[string]int{}
	return items(count, func(click int) string {
		window := fmt.Sprint(c.region(click), " ", c.time(click).Truncate(time.Minute).UnixMilli())
		windows[window]++
		return fmt.Sprint(window, " ", windows[window])
	})
}

func TestStreamsCountsExactlyThroughCrashes(t *testing.T) {
	klamm := startKlamm(t)
	for _, topic := range []string{"users", "clicks", "located", "counts"} {
		rig.Dial(t, klamm.Node(1).Address).Create(rig.Topic{Name: topic, Partitions: streamsPartitions})
	}
	input := clicks{start: time.Now().Add(-time.Hour)}
	producer := rig.NewClient(t, klamm.Addrs())
	write := func(topic, key, value string, at time.Time) error {
		return producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Timestamp: at}).FirstErr()
	}
	// Streams takes records in the order of their times, so every click finds its user.
	for i := range users {
		must(t, write("users", input.user(i), input.region(i), input.start))
	}

	wiped := t.TempDir()
	first, second := startStreams(klamm, wiped), startStreams(klamm, t.TempDir())
	counts := klamm.follow("counts")
	feed := startFeed(t, func(click int) error {
		if err := write("clicks", strconv.Itoa(click), input.user(click), input.time(click)); t.Context().Err() == nil {
			return err
		}
		return nil
	})
	awaitCounts := func(what string, clicks int) {
		t.Helper()
		want := input.counts(clicks)
		await(t, what, func() error { return containsAll(counts(), want) })
	}
	progress := func(when string) { t.Helper(); awaitCounts("counts "+when, feed.count()+100) }
	awaitStreamsMembers(klamm, 2)
	progress("from two instances")

	// Between them, the three nodes are the controller, both coordinators and every leader.
	klamm.Node(1).Kill()
	progress("without node 1")
	klamm.restart(1)

	first.kill()
	klamm.Node(2).Kill()
	progress("without node 2 and the first instance")
	klamm.restart(2)

	// With the second instance gone too, the changelogs hold the only copy of the state.
	second.kill()
	must(t, os.RemoveAll(wiped))
	before := len(first.output())
	first.start()
	progress("from an instance that lost its state")
	for _, store := range []string{"regions", "minutes"} {
		if !regexp.MustCompile(`restored [1-9]\d* records of ` + store).MatchString(first.output()[before:]) {
			t.Errorf("the store %s was not restored from its changelog", store)
		}
	}

	second.start()
	klamm.Node(3).Kill()
	awaitStreamsMembers(klamm, 2)
	progress("without node 3")
	klamm.restart(3)

	feed.stop()
	awaitCounts("the last counts", feed.count())
	awaitRepartitionTopicsPurged(klamm)
	for topic, want := range map[string][]string{"located": input.located(feed.count()), "counts": input.counts(feed.count())} {
		got := slices.Concat(rig.ReadCommitted(t, klamm.Addrs(), topic, streamsPartitions)...)
		expectSame(t, topic, sorted(got), sorted(want))
	}
	for _, instance := range []*jvm{first, second} {
		if strings.Contains(instance.output(), "state PENDING_ERROR") {
			t.Error("an instance stopped with an error")
		}
	}
	t.Logf("%d clicks", feed.count())
}

func startStreams(c cluster, stateDir string) *jvm {
	return startJVM(c.t, harness.Kafka44, "testdata/Clicks.java", map[string]string{
		"bootstrap.servers": c.bootstrap(), "application.id": streamsGroup, "state.dir": stateDir,
		"processing.guarantee":       "exactly_once_v2",
		"statestore.cache.max.bytes": "0", // every update of a count is written
		"session.timeout.ms":         "6000", "heartbeat.interval.ms": "500", "repartition.purge.interval.ms": "1000",
	})
}

func awaitStreamsMembers(c cluster, want int) {
	c.t.Helper()
	admin := c.admin()
	await(c.t, fmt.Sprint(want, " instances"), func() error {
		groups, err := admin.DescribeGroups(c.t.Context(), streamsGroup)
		if group := groups[streamsGroup]; group.State != "Stable" || len(group.Members) != want {
			return errors.Join(fmt.Errorf("the group is %q with %d members", group.State, len(group.Members)), err)
		}
		return nil
	})
}

// Streams deletes the records of its repartition topics once it has committed past them.
func awaitRepartitionTopicsPurged(c cluster) {
	c.t.Helper()
	admin := c.admin()
	await(c.t, "both repartition topics to be purged", func() error {
		starts, err := admin.ListStartOffsets(c.t.Context())
		purged := map[string]bool{}
		starts.Each(func(start kadm.ListedOffset) {
			if strings.HasSuffix(start.Topic, "-repartition") && start.Offset > 0 {
				purged[start.Topic] = true
			}
		})
		if len(purged) != 2 {
			return errors.Join(fmt.Errorf("only %v are", purged), err)
		}
		return nil
	})
}
