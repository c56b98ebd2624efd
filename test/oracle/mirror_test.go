package oracle

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// Each side is the source once, with the other as the destination.
func TestMirrorMakerCopiesBetweenKafkaAndKlamm(t *testing.T) {
	p := single.start(t)
	for name, ends := range map[string][2]*rig.Processes{"from-kafka": {p.kafka, p.klamm}, "to-kafka": {p.klamm, p.kafka}} {
		t.Run(name, func(t *testing.T) {
			source, destination := newSide(t, p, ends[0]), newSide(t, p, ends[1])
			topic, group := source.create(rig.Topic{Name: "t", Config: map[string]string{"retention.ms": "-1"}}).name, source.name("g")
			source.conn().Write(topic, 0, "deleted", "read", "next", "last")
			source.ask(recordDeletion(topic, 0, 1))
			source.conn().Coordinator(0, group)
			source.pin(kmsg.OffsetCommit, 8)
			source.await(&kmsg.OffsetCommitRequest{Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
				{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 2, LeaderEpoch: -1}}},
			}}, `ErrorCode=NONE$`)

			mirror := exec.Command(klammBinary, "mirror-maker", "--include", topic, "--exactly-once", "--sync-groups", group)
			for flag, s := range map[string]*side{"--consumer.config": source, "--producer.config": destination} {
				file := filepath.Join(t.TempDir(), "client.properties")
				if err := os.WriteFile(file, []byte("bootstrap.servers="+s.address()), 0o600); err != nil {
					t.Fatal(err)
				}
				mirror.Args = append(mirror.Args, flag, file)
			}
			mirror.Stderr = t.Output()
			if err := mirror.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _, _ = mirror.Process.Signal(os.Interrupt), mirror.Wait() }()

			destination.conn().Coordinator(0, group)
			destination.pin(kmsg.OffsetFetch, 7)
			destination.await(&kmsg.OffsetFetchRequest{Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}}, `\.Offset=1$`)
			rig.Eventually(t, func() error {
				if got := rig.ReadCommitted(t, []string{destination.address()}, topic, 1)[0]; !slices.Equal(got, []string{"read", "next", "last"}) {
					return fmt.Errorf("the copy is %q", got)
				}
				return nil
			})
		})
	}
}
