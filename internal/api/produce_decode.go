package api

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxProducePartitions bounds the topics, and the partitions, that one Produce may name.
const maxProducePartitions = 1 << 17

// produceRequest is a Produce, decoded into memory that the next one reuses. Its byte slices alias the frame.
// kmsg is not used here because it allocates for every count that a frame claims, and these frames are large.
type produceRequest struct {
	version         int16
	transactionalID []byte
	acks            int16
	timeoutMs       int32
	topics          []producedTopic
	partitions      []producedPartition // of all topics, in their order
}

type producedTopic struct {
	name       []byte
	id         protocol.UUID
	partitions int
	denial     error
}

type producedPartition struct {
	index    int32
	records  []byte
	verified verification
}

// produceReader reads the types whose encoding depends on the version.
type produceReader struct {
	kbin.Reader
	flexible bool
}

func (r *produceReader) count() int {
	if r.flexible {
		return int(r.CompactArrayLen())
	}
	return int(r.ArrayLen())
}

func (r *produceReader) text() []byte {
	if r.flexible {
		return r.CompactNullableBytes()
	}
	if n := r.Int16(); n >= 0 {
		return r.Span(int(n))
	}
	return nil
}

func (r *produceReader) bytes() []byte {
	if r.flexible {
		return r.CompactNullableBytes()
	}
	return r.NullableBytes()
}

func (r *produceReader) skipTags() {
	if r.flexible {
		wire.SkipTags(&r.Reader)
	}
}

var errMalformedProduce = errors.New("malformed Produce request")

func (p *produceRequest) decode(version int16, body []byte) error {
	*p = produceRequest{version: version, topics: p.topics[:0], partitions: p.partitions[:0]}
	r := produceReader{Reader: kbin.Reader{Src: body}, flexible: version >= 9}
	if version >= 3 {
		p.transactionalID = r.text()
	}
	p.acks, p.timeoutMs = r.Int16(), r.Int32()
	for topics := r.count(); topics > 0 && r.Ok(); topics-- {
		var topic producedTopic
		if version >= 13 {
			topic.id = r.Uuid()
		} else if topic.name = r.text(); topic.name == nil {
			return errMalformedProduce
		}
		topic.partitions = max(0, r.count())
		if max(topics, len(p.partitions)+topic.partitions) > maxProducePartitions {
			return fmt.Errorf("a Produce request names more than %d partitions", maxProducePartitions)
		}
		for range topic.partitions {
			p.partitions = append(p.partitions, producedPartition{index: r.Int32(), records: r.bytes()})
			r.skipTags()
		}
		r.skipTags()
		p.topics = append(p.topics, topic)
	}
	if r.skipTags(); !r.Ok() {
		return errMalformedProduce
	}
	return nil
}

// forget lets go of the frame.
func (p *produceRequest) forget() {
	p.transactionalID = nil
	clear(p.topics)
	clear(p.partitions)
}
