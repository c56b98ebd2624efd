// Command limit does no more than the benchmark's workloads need, and so shows what the machine allows for one write a
// batch. It reads a frame, checks the checksum, expands compressed records, appends, replies, and uses sendfile. It
// checks no record, keeps no metadata on disk, cannot restart, and panics on any surprise.
//
//	limit server.properties
package main

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
)

var (
	dataDir    string
	topics     sync.Map // from a name to its []*partition
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	decoder    = must(zstd.NewReader(nil))
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	properties := string(must(os.ReadFile(os.Args[1])))
	dataDir = regexp.MustCompile(`(?m)^log.dirs=(.*)`).FindStringSubmatch(properties)[1]
	check(os.MkdirAll(dataDir, 0o750))
	listener := must(net.Listen("tcp", regexp.MustCompile(`(?m)^listeners=PLAINTEXT://([^,\n]*)`).FindStringSubmatch(properties)[1]))
	for {
		c := &conn{socket: must(listener.Accept()).(*net.TCPConn)}
		go c.serve()
	}
}

type conn struct {
	socket               *net.TCPConn
	frame, out, expanded []byte
}

func (c *conn) serve() {
	defer c.socket.Close()
	for in := bufio.NewReader(c.socket); ; {
		head, err := in.Peek(4)
		if err != nil {
			return
		}
		size := 4 + int(binary.BigEndian.Uint32(head))
		c.frame = slices.Grow(c.frame[:0], size)[:size]
		if _, err := io.ReadFull(in, c.frame); err != nil {
			return
		}
		r := kbin.Reader{Src: c.frame[4:]}
		key, version := kmsg.Key(r.Int16()), r.Int16()
		start := len(c.out)
		c.out = kbin.AppendInt32(append(c.out, 0, 0, 0, 0), r.Int32())
		r.Span(int(r.Int16())) // the client's id
		if key == kmsg.Produce {
			c.produce(&r)
		} else {
			req := key.Request()
			if req.SetVersion(version); req.IsFlexible() {
				c.out = append(c.out, r.Span(1)...) // neither header has tags
			}
			check(req.ReadFrom(r.Src))
			if fetch, ok := req.(*kmsg.FetchRequest); ok {
				c.fetch(fetch)
				continue
			}
			c.out = answer(req).AppendTo(c.out)
		}
		binary.BigEndian.PutUint32(c.out[start:], uint32(len(c.out)-start-4))
		if in.Buffered() == 0 {
			c.flush()
		}
	}
}

func (c *conn) flush() {
	_, _ = c.socket.Write(c.out) // the next read fails too
	c.out = c.out[:0]
}

// produce serves version 11, for one topic.
func (c *conn) produce(r *kbin.Reader) {
	r.Span(1 + 1 + 2 + 4 + 1) // tags, transactional id, acks, timeout, the count of topics
	name := r.UnsafeCompactString()
	partitions, count := find(name), r.CompactArrayLen()
	c.out = kbin.AppendCompactArrayLen(kbin.AppendCompactString(append(c.out, 0, 2), name), int(count))
	for range count {
		index, b := r.Int32(), batch.Batch(r.CompactBytes())
		r.Span(1)
		const attributesAt = 21
		if crc32.Checksum(b[attributesAt:], castagnoli) != b.CRC() {
			panic("a batch is damaged")
		}
		if b.Codec() == batch.Zstd {
			c.expanded = must(decoder.DecodeAll(b[batch.HeaderBytes:], c.expanded[:0]))
		}
		c.out = kbin.AppendInt64(kbin.AppendInt16(kbin.AppendInt32(c.out, index), 0), partitions[index].append(b))
		c.out = append(kbin.AppendInt64(kbin.AppendInt64(c.out, -1), 0), 1, 0, 0)
	}
	c.out = append(c.out, 0, 0, 0, 0, 0, 0)
}

// fetch serves version 12, for one partition.
func (c *conn) fetch(req *kmsg.FetchRequest) {
	name, asked := req.Topics[0].Topic, req.Topics[0].Partitions[0]
	p := find(name)[asked.Partition]
	position, size, end := p.locate(asked.FetchOffset, int64(asked.PartitionMaxBytes))
	c.out = append(c.out, make([]byte, 4+2+4)...) // throttle, error, session
	c.out = kbin.AppendInt32(append(kbin.AppendCompactString(append(c.out, 2), name), 2), asked.Partition)
	c.out = kbin.AppendInt64(kbin.AppendInt64(kbin.AppendInt64(kbin.AppendInt16(c.out, 0), end), end), 0)
	c.out = kbin.AppendUvarint(kbin.AppendInt32(append(c.out, 0), -1), uint32(size+1))
	const tailBytes = 3
	binary.BigEndian.PutUint32(c.out, uint32(len(c.out)-4+int(size)+tailBytes))
	if size < 32<<10 {
		head := len(c.out)
		c.out = append(c.out, make([]byte, size)...)
		must(p.file.ReadAt(c.out[head:], position))
	} else {
		c.flush()
		p.send(c.socket, position, size)
	}
	c.out = append(c.out, make([]byte, tailBytes)...)
	c.flush()
}

func find(topic string) []*partition {
	partitions, _ := topics.Load(topic)
	return partitions.([]*partition)
}

// answer serves what the benchmark asks between its rounds.
func answer(req kmsg.Request) kmsg.Response {
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		asked := req.Topics[0]
		isSynced := slices.ContainsFunc(asked.Configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool { return c.Name == "flush.messages" })
		partitions := make([]*partition, asked.NumPartitions)
		for i := range partitions {
			partitions[i] = newPartition(filepath.Join(dataDir, asked.Topic+"-"+strconv.Itoa(i)))
			partitions[i].isSynced = isSynced
		}
		topics.Store(asked.Topic, partitions)
		return &kmsg.CreateTopicsResponse{Version: req.Version, Topics: make([]kmsg.CreateTopicsResponseTopic, 1)}
	case *kmsg.DeleteTopicsRequest:
		for _, p := range find(req.TopicNames[0]) {
			check(p.file.Close())
			check(os.Remove(p.file.Name()))
		}
		topics.Delete(req.TopicNames[0])
		return &kmsg.DeleteTopicsResponse{Version: req.Version, Topics: make([]kmsg.DeleteTopicsResponseTopic, 1)}
	case *kmsg.MetadataRequest:
		resp := &kmsg.MetadataResponse{Version: req.Version, Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1}}}
		for _, asked := range req.Topics {
			described := kmsg.MetadataResponseTopic{Topic: asked.Topic}
			for i := range find(*asked.Topic) {
				described.Partitions = append(described.Partitions, kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: 1})
			}
			resp.Topics = append(resp.Topics, described)
		}
		return resp
	}
	panic(kmsg.NameForKey(req.Key()) + " is not served")
}
