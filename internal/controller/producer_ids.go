package controller

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

const (
	// A producer id is a cluster's tag above a counter. Tag 0 is Apache Kafka's, whose ids a mirror may copy.
	producerCounterBits = 40
	producerTagBits     = 22
	// ProducerBlock is the number of ids that a broker is given at a time.
	ProducerBlock = 1000
)

// firstProducerID draws a tag other than that of the id given.
func firstProducerID(random *rand.Rand, other int64) int64 {
	for {
		if tag := 1 + random.Int64N(1<<producerTagBits-1); tag != other>>producerCounterBits {
			return tag << producerCounterBits
		}
	}
}

// AllocateProducerIDs returns the first of ProducerBlock ids that no one else is given.
func (c *Controller) AllocateProducerIDs(image *metadata.Image, broker int32, epoch int64) (Decision, int64, error) {
	x := c.begin(image)
	if err := checkEpoch(image, broker, epoch); err != nil {
		return x.decide(), 0, err
	}
	cluster := image.Cluster()
	first := cluster.NextProducerID
	cluster.NextProducerID += ProducerBlock
	if cluster.NextProducerID>>producerCounterBits != first>>producerCounterBits {
		return x.decide(), 0, protocol.Errorf(kerr.UnknownServerError, "The cluster has used all of its producer ids.")
	}
	x.emit(metadata.Record{Cluster: &cluster})
	return x.decide(), first, nil
}
