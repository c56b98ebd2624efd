package console_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill makes the topic t with one record, and the group g.
func fill(t *testing.T, c *rig.Faulty, options ...kgo.Opt) *kgo.Client {
	client := rig.NewClient(t, c.Addresses(), append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	_, err := kadm.NewClient(client).CreateTopic(t.Context(), 3, 1, nil, "t")
	must(t, err)
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("first")}).FirstErr())
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 1, -1)
	must(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), "g", offsets))
	return client
}

const listedRecord = `href="/topics/t/messages/(\d+/\d+)"`

// walk follows the pages to the last, and returns their records as partition/offset.
func walk(web *rig.Web, path string) (records []string) {
	for next := []string{path}; len(next) > 0; {
		page := web.Get(next[0]).Expect(http.StatusOK, "")
		records, next = append(records, page.Find(listedRecord)...), page.Find(`rel="next" href="([^"]+)"`)
	}
	return records
}

func TestPagesHoldEachCommittedRecordOnceInItsPartitionsOrder(t *testing.T) {
	if testing.Short() {
		t.Skip("it renders sixty pages")
	}
	c, web := start(t, 1, settings{"transaction.state.log.num.partitions": "1"})
	fill(t, c)
	producer := rig.NewClient(t, c.Addresses(), kgo.TransactionalID("x"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	random := rand.New(rand.NewPCG(1, 2))
	var all, committed []*kgo.Record
	for range 12 {
		must(t, producer.BeginTransaction())
		var records []*kgo.Record
		for range random.IntN(120) {
			value := []string{"plain", "a Needle"}[random.IntN(4)/3]
			at := time.Now().Add(-time.Duration(random.IntN(1000)) * time.Second) // in no order
			records = append(records, &kgo.Record{Topic: "t", Partition: 1 + int32(random.IntN(4)/3), Value: []byte(value), Timestamp: at})
		}
		must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		commits := random.IntN(3) > 0
		must(t, producer.EndTransaction(t.Context(), kgo.TransactionEndTry(commits)))
		if all = append(all, records...); commits {
			committed = append(committed, records...)
		}
	}
	conn := c.Conn(1)
	rig.Eventually(t, func() error {
		for _, partition := range []int32{1, 2} {
			if stable, end := conn.StableOffset("t", partition); stable < end {
				return fmt.Errorf("partition %d lacks its last marker", partition)
			}
		}
		return nil
	})

	isPlain := func(r *kgo.Record) bool { return string(r.Value) == "plain" }
	for query, records := range map[string][]*kgo.Record{"": committed, "&uncommitted=on": all, "&q=NEEDLE": slices.DeleteFunc(slices.Clone(committed), isPlain)} {
		forward, backward := walk(web, "/topics/t/messages?from=oldest"+query), walk(web, "/topics/t/messages?from=newest"+query)
		slices.Reverse(backward)
		for _, partition := range []int32{1, 2} {
			var want []string
			for _, r := range records {
				if r.Partition == partition {
					want = append(want, fmt.Sprint(partition, "/", r.Offset))
				}
			}
			for _, listed := range [][]string{forward, backward} {
				got := slices.DeleteFunc(slices.Clone(listed), func(s string) bool { return !strings.HasPrefix(s, fmt.Sprint(partition, "/")) })
				if !slices.Equal(got, want) || len(want) == 0 {
					t.Errorf("%q: got %v,\nwant %v", query, got, want)
				}
			}
		}
	}
}

func TestATailShowsTheNewestAndSaysWhatItLeavesOut(t *testing.T) {
	c, web := start(t, 1, nil)
	fill(t, c)
	const tail = `id="tail" hx-get="([^"]+)"`
	next := web.Get("/topics/t/messages?from=live").Expect(http.StatusOK, "first").Find(tail)[0]
	web.Post("/topics/t/settings", "do", "grow", "partitions", "4").Expect(http.StatusOK, "have been added")
	c.Conn(1).Write("t", 3, slices.Repeat([]string{"x"}, 250)...)
	page := web.Get(next).Expect(http.StatusOK, "some are left out")
	if got := page.Find(listedRecord); len(got) != 200 || got[0] != "3/249" || got[199] != "3/50" {
		t.Errorf("got %v", got)
	}
	if got := web.Get(page.Find(tail)[0]).Find(listedRecord); len(got) > 0 {
		t.Errorf("the next step repeats %v", got)
	}
}

func TestProduce(t *testing.T) {
	c, web := start(t, 1, nil)
	fill(t, c)
	produce := func(fields ...string) rig.Page {
		return web.Post("/topics/t/produce", append(fields, "do", "produce")...)
	}
	produce("value", "a\r\nb", "key", "21").Expect(http.StatusOK, "Partition 0 .* Value text, 3 B") // where Java's producer puts that key
	produce("value", "00 FF", "value-as", "hex").Expect(http.StatusOK, "Key null Value binary, 2 B")
	produce("key", "k", "value-as", "null").Expect(http.StatusOK, "Value null")
	produce("key", "k").Expect(http.StatusOK, "Value empty")
	produce("value", "0", "value-as", "hex").Expect(http.StatusBadRequest, "not hex")
	produce("value", "kept", "headers", "oops").Expect(http.StatusBadRequest, `"oops" is not.* kept`)
	produce("partition", "3").Expect(http.StatusBadRequest, "from 0 to 2")
	produce("value", strings.Repeat("x", 2<<20)).Expect(http.StatusBadRequest, "MESSAGE_TOO_LARGE")
	web.Post("/topics/none/produce", "do", "produce").Expect(http.StatusNotFound, "does not exist")
	web.Get("/topics").Expect(http.StatusOK, "Out/s t In sync 3 1 5 ")
}

func TestBadAddressesAndFormsNameTheirCause(t *testing.T) {
	c, web := start(t, 1, nil)
	fill(t, c)
	for path, text := range map[string]string{
		"/topics/t/messages?from=time&time=noon": "not a time", "/topics/t/messages?from=offset&offset=-1": "whole number",
		"/topics/t/messages?cursor=1_x": "cursor", "/topics/t/messages?from=sideways": "sideways", "/topics?q=%zz": "cannot be read",
	} {
		web.Get(path).Expect(http.StatusBadRequest, text)
	}
	for _, path := range strings.Fields("/none /brokers/9 /topics/none /topics/%3Cb%3E /topics/t/messages/0/1 /topics/t/messages/3/0 /group?name=none /static/none /link?name=none") {
		web.Get(path).Expect(http.StatusNotFound, "")
	}
	web.Get("/topics?page=99").Expect(http.StatusOK, "t In sync")
	web.Get("/group/reset?name=g&to=time").Expect(http.StatusOK, "not a time")
	web.Post("/new-topic", "do", "create", "name", "t").Expect(http.StatusBadRequest, "already exists")
	web.Post("/new-topic", "do", "create", "name", "u", "replicas", "2").Expect(http.StatusBadRequest, "INVALID_REPLICATION_FACTOR")
	web.Post("/topics/t/settings", "do", "grow", "partitions", "2").Expect(http.StatusBadRequest, "INVALID_PARTITIONS")
}

func TestWhatDestroysDataNeedsTheName(t *testing.T) {
	c, web := start(t, 1, nil)
	fill(t, c)
	for _, change := range [][]string{
		{"/topics/t/settings?confirm=t", "do", "delete"},
		{"/topics/t/settings", "do", "alter", "setting", "retention.ms", "value", "1"},
		{"/topics/t/settings", "do", "alter", "setting", "cleanup.policy", "default", "yes"},
		{"/group?name=g", "do", "delete"},
		{"/group/reset?name=g", "do", "reset", "plan", "t 0 0"},
		{"/users", "do", "delete", "name", "u"},
	} {
		web.Post(change[0], change[1:]...).Expect(http.StatusBadRequest, "Nothing was changed")
		web.Post(change[0], append(change[1:], "confirm", "other")...).Expect(http.StatusBadRequest, "Nothing was changed")
	}
	web.Post("/topics/t/settings", "do", "alter", "setting", "deletion.protection", "value", "true").Expect(http.StatusOK, "saved")
	web.Post("/topics/t/settings", "do", "delete", "confirm", "t").Expect(http.StatusBadRequest, "deletion.protection")

	consumer := rig.NewClient(t, c.Addresses(), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	c.Conn(1).Write("t", 0, "second")
	consumer.PollFetches(rig.Context(t))
	web.Post("/group/reset?name=g", "do", "reset", "plan", "t 0 0", "confirm", "g").Expect(http.StatusBadRequest, "Stop its consumers")
	web.Get("/group?name=g").Expect(http.StatusOK, "Read by t 0 1 2 1 ")
}
