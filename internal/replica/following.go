package replica

import (
	"github.com/klamm-io/klamm/internal/fetcher"
	"github.com/klamm-io/klamm/internal/metadata"
)

// following keeps one fetch loop for each broker that leads a partition held here. Only Apply uses it.
type following struct {
	set     *Set
	sources map[int32]*source
}

// source is one leading broker.
type source struct {
	sinks map[*Partition]*follower
	added []*follower // not yet given to the loop

	loop *fetcher.Loop
	// What the loop was started with. A change of either takes a new loop.
	address     string
	brokerEpoch int64
}

func (f *following) init(set *Set) { f.set, f.sources = set, map[int32]*source{} }

// start has p follow the leader of leaderEpoch, if there is one, from the next reconcile on.
func (f *following) start(p *Partition, leader, leaderEpoch int32) {
	f.stop(p)
	if leader == metadata.NoLeader {
		return
	}
	src := f.sources[leader]
	if src == nil {
		src = &source{sinks: map[*Partition]*follower{}}
		f.sources[leader] = src
	}
	sink := &follower{partition: p, leaderEpoch: leaderEpoch}
	p.source, src.sinks[p], src.added = leader, sink, append(src.added, sink)
}

func (f *following) stop(p *Partition) {
	if src := f.sources[p.source]; src != nil {
		if delete(src.sinks, p); src.loop != nil {
			src.loop.Remove(p.id)
		}
	}
	p.source = metadata.NoLeader
}

// reconcile starts and stops loops, and hands them their new partitions.
func (f *following) reconcile(image *metadata.Image) {
	for id, src := range f.sources {
		address, brokerEpoch := f.route(image, id)
		if src.loop != nil && (len(src.sinks) == 0 || address != src.address || brokerEpoch != src.brokerEpoch) {
			f.set.running.Go(src.loop.Close) // it may be in the middle of a sync
			src.loop = nil
		}
		switch {
		case len(src.sinks) == 0:
			delete(f.sources, id)
		case src.loop != nil:
			for _, sink := range src.added {
				if src.sinks[sink.partition] == sink {
					src.loop.Add(sink.partition.id, sink)
				}
			}
		case address != "":
			src.loop, src.address, src.brokerEpoch = f.startLoop(address, brokerEpoch), address, brokerEpoch
			for p, sink := range src.sinks {
				src.loop.Add(p.id, &follower{partition: p, leaderEpoch: sink.leaderEpoch})
			}
		}
		src.added = nil
	}
}

// route returns where a leader takes its followers, and the epoch under which this broker fetches.
func (f *following) route(image *metadata.Image, leader int32) (address string, brokerEpoch int64) {
	self, broker := image.Broker(f.set.self), image.Broker(leader)
	if self == nil || broker == nil {
		return "", -1
	}
	return broker.InterBrokerAddress(), self.Epoch
}

func (f *following) startLoop(address string, brokerEpoch int64) *fetcher.Loop {
	values := f.set.Settings()
	return fetcher.Start(fetcher.Options{
		Dial: f.set.options.Dial, Address: address, Logger: f.set.logger,
		ReplicaID: f.set.self, BrokerEpoch: brokerEpoch,
		MaxWait:           values.Duration("replica.fetch.wait.max.ms"),
		MinBytes:          int32(values.Int("replica.fetch.min.bytes")),
		MaxBytes:          int32(values.Int("replica.fetch.response.max.bytes")),
		PartitionMaxBytes: int32(values.Int("replica.fetch.max.bytes")),
		MaxBackoff:        values.Duration("replica.fetch.backoff.ms"),
		Timeout:           values.Duration("replica.socket.timeout.ms"),
	})
}

func (f *following) close() {
	for _, src := range f.sources {
		if src.loop != nil {
			src.loop.Close()
		}
	}
}
