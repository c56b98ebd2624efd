package wire

import (
	"bytes"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/vfs"
)

type fileRange struct {
	file           vfs.File
	position, size int
}

func (r fileRange) Size() int { return r.size }

func (r fileRange) AppendTo(dst []byte) ([]byte, error) {
	read := make([]byte, r.size)
	_, err := r.file.ReadAt(read, int64(r.position))
	return append(dst, read...), err
}

func (r fileRange) Use(f func(vfs.File, int64) error) error { return f(r.file, int64(r.position)) }

type fetchHandler chan *FetchReply

func (fetchHandler) Route(int16) (Route, bool) { return Route{MaxFrameBytes: 1 << 10}, true }
func (h fetchHandler) Serve(call *Call) error  { return call.ReplyFetch(<-h) }

// randomFetch returns one reply in both forms.
func randomFetch(random *rand.Rand, file vfs.File, content []byte) (*FetchReply, *kmsg.FetchResponse) {
	sometimes := func() int32 { return []int32{-1, random.Int32()}[random.IntN(2)] }
	ours := &FetchReply{ErrorCode: int16(random.IntN(3)), SessionID: random.Int32()}
	for i := range random.IntN(3) {
		ours.Brokers = append(ours.Brokers, kmsg.FetchResponseBroker{NodeID: int32(i), Host: "host", Port: 9092, Rack: []*string{nil, new("rack")}[i]})
	}
	theirs := &kmsg.FetchResponse{ErrorCode: ours.ErrorCode, SessionID: ours.SessionID, Brokers: ours.Brokers}
	for i := range random.IntN(4) {
		topic := kmsg.FetchResponseTopic{Topic: string(rune('a' + i)), TopicID: [16]byte{byte(i)}}
		for index := range 1 + random.Int32N(3) {
			p := FetchedPartition{
				Topic: topic.Topic, TopicID: topic.TopicID, Partition: index, ErrorCode: int16(random.IntN(3)),
				HighWatermark: random.Int64(), LastStableOffset: random.Int64(), StartOffset: random.Int64(), PreferredReplica: sometimes(),
				DivergingEpoch: sometimes(), DivergingEnd: int64(sometimes()), LeaderID: sometimes(), LeaderEpoch: sometimes(),
				Aborted: [][]kmsg.FetchResponseTopicPartitionAbortedTransaction{nil, {}, {{ProducerID: 1, FirstOffset: 2}}}[random.IntN(3)],
			}
			position, size := random.IntN(1000), []int{0, 61, minSendfileBytes - 1, minSendfileBytes, 3 * maxGatherBytes}[random.IntN(5)]
			records := content[position : position+size]
			if random.IntN(4) == 0 {
				p.Bytes = records
			} else if size > 0 {
				p.Records = fileRange{file: file, position: position, size: size}
			}
			ours.Partitions = append(ours.Partitions, p)

			q := kmsg.NewFetchResponseTopicPartition()
			q.Partition, q.ErrorCode, q.RecordBatches, q.AbortedTransactions = index, p.ErrorCode, records, p.Aborted
			q.HighWatermark, q.LastStableOffset, q.LogStartOffset, q.PreferredReadReplica = p.HighWatermark, p.LastStableOffset, p.StartOffset, p.PreferredReplica
			q.DivergingEpoch.Epoch, q.DivergingEpoch.EndOffset = p.DivergingEpoch, p.DivergingEnd
			q.CurrentLeader.LeaderID, q.CurrentLeader.LeaderEpoch = p.LeaderID, p.LeaderEpoch
			topic.Partitions = append(topic.Partitions, q)
		}
		theirs.Topics = append(theirs.Topics, topic)
	}
	return ours, theirs
}

func TestFetchRepliesMatchKmsgByteForByte(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	content := randomBytes(random, 1<<20)
	path := filepath.Join(t.TempDir(), "segment")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := vfs.OS().OpenFile(path, os.O_RDONLY)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()

	replies := make(fetchHandler, 1)
	server, address := listen(t, func(*Conn) Handler { return replies })
	pipe, attached := net.Pipe()
	server.Attach("TEST", attached)
	for name, socket := range map[string]net.Conn{"sendfile": dial(t, address), "copied": pipe} {
		for round := range 10 * 19 {
			req := &kmsg.FetchRequest{Version: int16(round % 19)}
			ours, theirs := randomFetch(random, file, content)
			ours.ThrottleMs, theirs.ThrottleMillis = int32(round), int32(round)
			replies <- ours
			send(t, socket, new(kmsg.RequestFormatter).AppendRequest(nil, req, 9))
			_, got, err := readFrame(socket)
			var want []byte
			if theirs.Version = req.Version; theirs.IsFlexible() {
				want = []byte{0} // the header's tags
			}
			if err != nil || !bytes.Equal(got, theirs.AppendTo(want)) {
				t.Fatalf("%s, round %d: the reply of version %d differs (%v)", name, round, req.Version, err)
			}
		}
	}
}
