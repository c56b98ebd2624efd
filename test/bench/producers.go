package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// producers is the load that writes a workload.
type producers struct {
	load
	recordsPerRequest int64
	// mostRequests ends a round before the kernel starts to throttle writers.
	mostRequests int64
}

// maxRoundBytes is counted over all replicas.
const maxRoundBytes = 1 << 30

func encodeBatch(w workload) []byte {
	source := rand.NewChaCha8([32]byte{})
	if w.isEvents {
		return eventBatch(rand.New(source))
	}
	records := make([]batch.Record, w.records)
	for i := range records {
		records[i] = batch.Record{Timestamp: time.Now().UnixMilli(), Value: make([]byte, w.valueBytes)}
		_, _ = source.Read(records[i].Value)
		if w.isKeyed {
			records[i].Key = fmt.Appendf(nil, "key-%08d", i)
		}
	}
	b, _ := batch.Build(nil, batch.NoProducer, batch.None, records) // only a codec can fail
	return b
}

// connect shares the partitions out among the connections, unless each request names them all.
func (w workload) connect(ctx context.Context, t *topic) (*producers, error) {
	records := encodeBatch(w)
	var frames [][]byte
	batches := 1
	if w.isKeyed {
		req := rig.ProduceRequest(t.name, 0, -1, records)
		for ; batches < w.partitions; batches++ {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(batches), Records: records})
		}
		frames = append(frames, encodeFrame(req))
	} else {
		for partition := range int32(w.partitions) {
			frames = append(frames, encodeFrame(rig.ProduceRequest(t.name, partition, -1, records)))
		}
	}
	p := &producers{
		load:              load{inFlight: w.inFlight, check: checkProduced},
		recordsPerRequest: int64(batches) * int64(batch.Batch(records).Count()),
		mostRequests:      int64(maxRoundBytes / len(t.Nodes) / len(frames[0])),
	}
	for i := range w.connections {
		if err := p.connect(ctx, t.leaders[i%len(frames)], share(frames, i, w.connections)); err != nil {
			p.close()
			return nil, err
		}
	}
	return p, nil
}

// write returns how many records were acknowledged.
func (p *producers) write(ctx context.Context, limit time.Duration) (int64, error) {
	requests, err := p.run(ctx, limit, p.mostRequests)
	return requests * p.recordsPerRequest, err
}

// fillTo writes a workload until the topic has so many bytes of values, and returns the records.
func (w workload) fillTo(ctx context.Context, t *topic, bytes int64) (records int64, err error) {
	p, err := w.connect(ctx, t)
	if err != nil {
		return 0, err
	}
	defer p.close()
	requests, err := p.run(ctx, time.Hour, bytes/int64(w.valueBytes)/p.recordsPerRequest)
	return requests * p.recordsPerRequest, err
}

// checkProduced returns the first error in a reply to Produce, of version 11 and for one topic.
func checkProduced(reply []byte) error {
	const partitionBytes = 4 + 2 + 3*8 + 3 // without an error
	return checkPartitions(reply, partitionBytes)
}
