package cluster

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

// feedTimeout allows for the wait and for a large snapshot. A controller that is lost is noticed by the heartbeats.
const feedTimeout = feedHold + 25*time.Second

// follow replays the metadata log into the broker. It returns why it stopped. Each request tells the controller
// that the broker has applied the answer to the last.
func (m *Member) follow() error {
	image := metadata.Empty()
	for {
		req := feedRequest{BrokerID: m.options.Node.ID, Index: image.Index()}
		resp, _, err := call[feedReply](m.ctx, m.uplink, exchange{key: feedKey, timeout: feedTimeout}, req)
		if err != nil {
			return err
		}
		if resp.Snapshot {
			image = metadata.Empty()
		}
		for _, e := range resp.Entries {
			if image, err = image.Replay(e.Index, e.Data); err != nil {
				return err
			}
		}
		// Until it holds this run's registration, an image may give the broker what an earlier run led.
		if len(resp.Entries) == 0 || image.Cluster().LastBrokerEpoch < m.BrokerEpoch() {
			continue
		}
		if b := image.Broker(req.BrokerID); b != nil && b.Epoch != m.BrokerEpoch() {
			return explainDismissal(kerr.StaleBrokerEpoch) // what the image gives to this id is another process's
		}
		m.apply(image)
	}
}

func (m *Member) apply(image *metadata.Image) {
	delta := metadata.Diff(m.Image(), image)
	m.options.Local.Apply(delta)
	hasNews := m.noteLogEnds(delta)
	m.image.Store(image)
	m.applied.notify()
	if self := image.Broker(m.options.Node.ID); hasNews || delta.BrokersChanged && self != nil && self.Fenced {
		flow.Nudge(m.beatNow)
	}
}

// noteLogEnds keeps, for each replica here whose partition has no leader, what an election may want to compare.
// It reports whether there is something new to tell.
func (m *Member) noteLogEnds(delta *metadata.Delta) bool {
	self := m.options.Node.ID
	var ends []controller.LogEnd
	var over []protocol.PartitionID
	for _, change := range delta.Topics {
		if change.After == nil {
			for i := range change.Before.NumPartitions() {
				over = append(over, protocol.PartitionID{TopicID: change.Before.ID, Partition: i})
			}
		}
		for _, i := range change.Partitions {
			id, p := protocol.PartitionID{TopicID: change.After.ID, Partition: i}, change.After.Partition(i)
			if p.Leader == metadata.NoLeader && delta.After.Broker(self).HasDir(p.Dir(self)) {
				if lastEpoch, endOffset, ok := m.options.Local.LogEnd(id); ok {
					ends = append(ends, controller.LogEnd{TopicID: id.TopicID, Partition: i, LeaderEpoch: p.LeaderEpoch, LastEpoch: lastEpoch, EndOffset: endOffset})
					continue
				}
			}
			over = append(over, id)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range over {
		delete(m.logEnds, id)
	}
	for _, end := range ends {
		m.logEnds[protocol.PartitionID{TopicID: end.TopicID, Partition: end.Partition}] = end
	}
	if len(ends) > 0 {
		m.logEndsVersion++
	}
	return len(ends) > 0
}
