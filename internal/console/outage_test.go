package console_test

import (
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/internal/rig"
)

// Without a quorum nobody fences a broker, so it stays listed, and the leader of its partitions.
func TestPagesShowWhatTheyCanWhileABrokerHangs(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out a broker's silence")
	}
	c, _ := start(t, 4, settings{"offsets.topic.num.partitions": "4"})
	conn := c.Conn(1)
	conn.Create(rig.Topic{Name: "t", Replicas: [][]int32{{1}, {4}}})
	conn.Write("t", 0, "first")
	groups := []string{"g0", "g1", "g2", "g3"} // one for each partition of the offsets
	group := groups[slices.IndexFunc(groups, func(group string) bool { return conn.Coordinator(0, group) == 1 })]
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 0, -1)
	offsets.AddOffset("t", 1, 0, -1)
	must(t, kadm.NewClient(rig.NewClient(t, c.Addresses())).CommitAllOffsets(t.Context(), group, offsets))

	address := c.Address(4)
	c.Kill(2)
	c.Kill(3)
	c.Kill(4) // last, or its end would be seen in time to fence it
	silent, err := net.Listen("tcp", address)
	must(t, err)
	defer silent.Close()

	var asking sync.WaitGroup
	defer asking.Wait()
	for path, text := range map[string]string{
		"/brokers":             "Broker 1 Up .* Broker 4 Not answering",
		"/topics/t":            `Partition 0 Broker 1 1 0 1 \d+ B Partition 1 Broker 4 4 – – –`,
		"/topics/t/messages":   "Left out.*: partition 1.* first",
		"/groups":              "Some groups may be missing.* " + group + " Empty",
		"/group?name=" + group: "Lag – .* t 0 0 1 1 – t 1 0 – – ",
	} {
		asking.Go(func() {
			t.Run(path, func(t *testing.T) { rig.NewWeb(t, c.Node(1).URL()).Get(path).Expect(http.StatusOK, text) })
		})
	}
}
