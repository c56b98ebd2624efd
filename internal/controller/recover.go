package controller

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

const epochStride = 1 << 16

// JumpEpoch returns a multiple of 65,536 that is at least that far above epoch: clear of what another copy of
// the metadata may have counted to meanwhile.
func JumpEpoch(epoch int32) int32 { return (epoch/epochStride + 2) * epochStride }

// Recover returns the image that a new quorum starts from, given one that may be older than what the brokers have
// seen. Its counters jump clear of theirs. Its ISRs cannot be trusted, so each partition waits until all of its
// replicas' logs are compared, or the brokers that are gone for good are unregistered.
func Recover(image *metadata.Image, random *rand.Rand, now time.Time) (*metadata.Image, error) {
	const stride = 1 << 32
	cluster := image.Cluster()
	cluster.Recoveries++
	cluster.NextProducerID = firstProducerID(random, cluster.NextProducerID)
	// The clock keeps two recoveries from one backup apart.
	cluster.LastBrokerEpoch = max(cluster.LastBrokerEpoch+stride, now.UnixMilli())
	records := []metadata.Record{
		{Cluster: &cluster},
		{Features: &metadata.Features{Levels: image.Features(), Epoch: max(image.FeaturesEpoch()+stride, now.UnixMilli())}},
	}
	for b := range image.Brokers() {
		fenced := *b
		fenced.Fenced = true
		records = append(records, metadata.Record{Broker: &fenced})
	}
	for t := range image.Topics() {
		for i, old := range t.Partitions() {
			p := *old
			p.Leader, p.ISR, p.ELR = metadata.NoLeader, nil, nil
			p.LastKnownELR = slices.DeleteFunc(slices.Sorted(slices.Values(p.Replicas)), func(id int32) bool {
				return image.Broker(id) == nil
			})
			p.LeaderEpoch, p.PartitionEpoch = JumpEpoch(p.LeaderEpoch), JumpEpoch(p.PartitionEpoch)
			records = append(records, metadata.Record{Partition: &metadata.PartitionRecord{TopicID: t.ID, Index: i, State: &p}})
		}
	}
	return image.Apply(image.Index()+stride, records)
}
