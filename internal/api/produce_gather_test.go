package api_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
)

// pipeline sends the requests, and then the tail, in one write. It returns the connection.
func pipeline(t *testing.T, address string, tail []byte, requests ...kmsg.Request) net.Conn {
	t.Helper()
	socket := dialBare(t, address)
	var stream []byte
	for i, req := range requests {
		stream = append(stream, new(kmsg.RequestFormatter).AppendRequest(nil, req, int32(i))...)
	}
	go func() { _, _ = socket.Write(append(stream, tail...)) }() // a failure shows in the replies
	return socket
}

func readReply(t *testing.T, socket net.Conn, correlationID int, req kmsg.Request) kmsg.Response {
	t.Helper()
	var head [9]byte
	if _, err := io.ReadFull(socket, head[:]); err != nil || int(binary.BigEndian.Uint32(head[4:])) != correlationID {
		t.Fatalf("reply %d begins with %x: %v", correlationID, head, err)
	}
	body, resp := make([]byte, binary.BigEndian.Uint32(head[:])-5), req.ResponseKind()
	if _, err := io.ReadFull(socket, body); err != nil || resp.ReadFrom(body) != nil {
		t.Fatalf("reply %d cannot be read: %v", correlationID, err)
	}
	return resp
}

// unrulyRequests are mostly in order, with retries, gaps, new and old epochs, damage, and batches of every size.
func unrulyRequests(random *rand.Rand, partitions int32) (requests []*kmsg.ProduceRequest) {
	producers, previous := make([]batch.Producer, partitions+1), make([][]byte, partitions+1)
	for i := range 300 {
		req := rig.ProduceRequest("", 0, []int16{-1, -1, -1, 1}[random.IntN(4)], nil)
		req.Topics[0].Partitions = nil
		for range 1 + random.IntN(4) {
			p := random.Int32N(partitions + 1) // the last does not exist
			values := slices.Repeat([]string{fmt.Sprint(i, strings.Repeat("x", random.IntN(300)))}, 1+random.IntN(3))
			from := producers[p]
			switch random.IntN(30) {
			case 0:
				from.BaseSequence += 2
			case 1:
				producers[p] = batch.Producer{ID: from.ID, Epoch: from.Epoch + 1}
				from = producers[p]
			case 2:
				from.Epoch = 0
			case 3:
				from.Transactional = true
			case 4:
				values = []string{strings.Repeat("large", 5000)}
			case 5, 6, 7:
				from = batch.NoProducer
			}
			records := rig.Batch(from, values...)
			switch n := random.IntN(20); {
			case n == 0:
				records[len(records)-2] ^= 1
			case n == 1 && previous[p] != nil:
				records = previous[p]
			case from == producers[p]:
				previous[p] = records
				producers[p].BaseSequence += int32(len(values))
			}
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: records})
		}
		requests = append(requests, req)
	}
	return requests
}

func TestRequestsThatArriveTogetherFareAsIfTheyCameOneByOne(t *testing.T) {
	t.Parallel()
	const partitions = 3
	cluster := rig.NewFaulty(t, 2, nil)
	c := cluster.Conn(1)
	for seed := range uint64(4) {
		replicas := slices.Repeat([][]int32{[]int32{1, 2}[:1+seed%2]}, partitions)
		single, joint := fmt.Sprint("single", seed), fmt.Sprint("joint", seed)
		for _, name := range []string{single, joint} {
			c.Create(rig.Topic{Name: name, Replicas: replicas})
		}
		var requests []kmsg.Request
		var want []*kmsg.ProduceResponse
		for _, req := range unrulyRequests(rand.New(rand.NewPCG(seed, 0)), partitions) {
			req.Topics[0].Topic = single
			want = append(want, rig.Ask[*kmsg.ProduceResponse](c, req))
			req.Topics[0].Topic = joint
			requests = append(requests, req)
		}
		socket := pipeline(t, cluster.Address(1), nil, requests...)
		for i, req := range requests {
			got := readReply(t, socket, i, req).(*kmsg.ProduceResponse)
			if !reflect.DeepEqual(got.Topics[0].Partitions, want[i].Topics[0].Partitions) {
				t.Fatalf("seed %d, request %d: got %+v, want %+v", seed, i, got.Topics, want[i].Topics)
			}
		}
		for p := range int32(partitions) {
			stored := func(topic string) []byte {
				c.Write(topic, p, "commits all before it")
				req := rig.FetchRequest(topic, 0)
				req.Topics[0].Partitions[0].Partition = p
				all := c.Fetch(req).RecordBatches
				return bytes.Clone(all[:len(all)-len(rig.Batch(batch.NoProducer, "commits all before it"))])
			}
			if got, want := stored(joint), stored(single); !bytes.Equal(got, want) || len(want) < 50_000 {
				t.Errorf("seed %d: partition %d holds %d bytes, and %d when written one by one", seed, p, len(got), len(want))
			}
		}
	}
}

func TestGatheredRequestsShareAWriteAndWaitForNothingBehindThem(t *testing.T) {
	t.Parallel()
	cluster := rig.NewFaulty(t, 1, nil)
	c := cluster.Conn(1)
	c.Create(rig.Topic{Name: "t"})
	c.Write("t", 0, "first")
	var writes atomic.Int32
	cluster.Disk(1).SetFault(func(op vfs.Op, name string) error {
		if op == vfs.OpWrite && strings.Contains(name, "t-0") && strings.HasSuffix(name, ".log") {
			writes.Add(1)
		}
		return nil
	})
	produce := rig.ProduceRequest("t", 0, -1, rig.Batch(batch.NoProducer, "v"))
	frame := new(kmsg.RequestFormatter).AppendRequest(nil, produce, 3)
	end := int64(1)
	for name, tail := range map[string][]byte{
		"nothing":       nil,
		"half a frame":  frame[:len(frame)/2],
		"a broken size": {0, 0, 0, 1},
		"a fetch":       new(kmsg.RequestFormatter).AppendRequest(nil, rig.FetchRequest("t", 0), 3),
	} {
		socket := pipeline(t, cluster.Address(1), tail, produce, produce, produce)
		for i := range 3 {
			if got := readReply(t, socket, i, produce).(*kmsg.ProduceResponse).Topics[0].Partitions[0]; got.ErrorCode != 0 || got.BaseOffset != end {
				t.Fatalf("before %s: got %+v, want offset %d", name, got, end)
			}
			end++
		}
		if name == "a fetch" {
			if got := readReply(t, socket, 3, rig.FetchRequest("t")).(*kmsg.FetchResponse).Topics[0].Partitions[0].HighWatermark; got != end {
				t.Errorf("the fetch saw up to %d, want %d", got, end)
			}
		}
	}
	// What a request names takes memory while it is held, even if it does not exist.
	bloated := rig.ProduceRequest("t", 0, -1, rig.Batch(batch.NoProducer, "v"))
	bloated.Topics = append(bloated.Topics, make([]kmsg.ProduceRequestTopic, 1500)...)
	writes.Store(0)
	socket := pipeline(t, cluster.Address(1), nil, bloated, bloated, bloated)
	for i := range 3 {
		readReply(t, socket, i, bloated)
	}
	if n := writes.Load(); n != 3 {
		t.Errorf("three requests that are too large to be held together took %d writes", n)
	}
	// Other tests of this process may hold every gathering for a moment.
	rig.Eventually(t, func() error {
		writes.Store(0)
		socket := pipeline(t, cluster.Address(1), nil, produce, produce, produce)
		defer socket.Close()
		for i := range 3 {
			readReply(t, socket, i, produce)
		}
		if n := writes.Load(); n != 1 {
			return fmt.Errorf("three requests took %d writes", n)
		}
		return nil
	})
}
