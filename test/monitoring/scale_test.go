package monitoring

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestTenThousandTopicsArePagedAndTheirSeriesBounded(t *testing.T) {
	c := startCluster(t, 1)
	web := rig.NewWeb(t, c.url(1))
	var names []string
	for i := range 10_000 {
		names = append(names, fmt.Sprintf("topic-%04d", i))
	}
	for some := range slices.Chunk(names, 1000) {
		created, err := c.admin.CreateTopics(t.Context(), 10, 1, nil, some...)
		must(t, err)
		must(t, created.Error())
	}
	await(t, func() error { // a creation waits only some seconds for the broker
		if leaders := web.Metrics()["klamm_leaders"]; leaders != 100_000 {
			return fmt.Errorf("%v partitions are led", leaders)
		}
		return nil
	})
	conn := rig.Dial(t, c.Node(1).Address)
	for _, name := range names[:1100] {
		conn.Write(name, 0, "x")
	}
	for path, text := range map[string]string{
		"/": "Topics 10,000 Partitions 100,000", "/topics": "topic-0049 [^t]* 1–50 of 10,000", "/topics?page=200": "topic-9999 [^t]* 9,951–10,000 of",
		"/topics?q=999+TOPIC": "Out/s topic-0999 In sync 10 1 1 ", "/topics/topic-5000": "Partition 9 ", "/brokers": "100,000 100,000",
	} {
		began := time.Now()
		if page := web.Get(path).Expect(http.StatusOK, text); len(page.Body) > 64<<10 {
			t.Errorf("%s has %d bytes", path, len(page.Body))
		}
		t.Logf("%s took %v", path, time.Since(began))
	}
	began := time.Now()
	metrics := web.Metrics()
	t.Logf("/metrics took %v, for %d series", time.Since(began), len(metrics))
	if others := metrics[`klamm_topic_received_records_total{topic="(other)"}`]; len(metrics) > 4500 || others != 100 {
		t.Errorf("%d series, with %v records of other topics", len(metrics), others)
	}
}
