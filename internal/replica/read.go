package replica

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/isr"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

// read fills in the entry's answer.
func (f *fetch) read(e *entry, now time.Time) {
	e.resetAnswer()
	image := f.set.Image()
	var topic *metadata.Topic
	if f.session.byID {
		topic = image.TopicByID(e.key.topicID)
	} else {
		topic = image.Topic(e.key.topic)
	}
	if f.reader.rights != nil && !f.mayRead(e, topic) {
		e.attach(nil)
		f.isUrgent, e.answer.ErrorCode = true, kerr.TopicAuthorizationFailed.Code
		e.answer.Aborted = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
		return
	}
	p, err := f.set.Find(topic, e.key.partition)
	if e.attach(p); err == nil {
		err = f.readPartition(e, now)
	}
	if err == nil {
		return
	}
	f.isUrgent = true
	if topic == nil && f.session.byID {
		err = kerr.UnknownTopicID
	}
	if f.reader.version <= 5 && errors.Is(err, kerr.KafkaStorageError) {
		err = kerr.NotLeaderForPartition // which makes a client of that age look for another replica
	}
	e.resetAnswer()
	e.answer.ErrorCode = protocol.Code(err)
	if topic == nil || topic.Partition(e.key.partition) == nil {
		e.answer.Aborted = []kmsg.FetchResponseTopicPartitionAbortedTransaction{} // Kafka's is null after other errors
	}
	if f.reader.version >= 16 && image.Role() == metadata.Primary {
		e.answer.LeaderID, e.answer.LeaderEpoch = LeaderHint(err, topic, e.key.partition)
	}
	if f.reader.isFollower() && errors.Is(err, kerr.OffsetOutOfRange) {
		e.answer.StartOffset = p.log.StartOffset() // where it starts again
	}
}

// mayRead judges a name whether or not a topic has it, so that the answer does not tell.
func (f *fetch) mayRead(e *entry, topic *metadata.Topic) bool {
	if !f.session.byID {
		return f.reader.rights.MayRead(e.key.topic)
	}
	return topic == nil || f.reader.rights.MayRead(topic.Name)
}

func (e *entry) resetAnswer() {
	e.answer = wire.FetchedPartition{
		Topic: e.key.topic, TopicID: e.key.topicID, Partition: e.key.partition,
		HighWatermark: -1, LastStableOffset: -1, StartOffset: -1,
		PreferredReplica: -1, DivergingEpoch: -1, DivergingEnd: -1, LeaderID: -1, LeaderEpoch: -1,
	}
	e.records, e.hasMore, e.isThrottled = commitlog.Range{}, false, false
}

func (f *fetch) readPartition(e *entry, now time.Time) error {
	p, offset := e.partition, e.asked.FetchOffset
	limit, leaderEpoch, err := p.position(f, e, now)
	if err != nil {
		return err
	}
	if e.answer.DivergingEnd >= 0 || e.answer.PreferredReplica >= 0 {
		f.isUrgent = true
		return nil
	}
	if f.reader.visibility == SeeStable {
		e.answer.Aborted = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	}
	if e.hasMore = offset < limit; !e.hasMore {
		return nil
	}
	if e.isThrottled {
		if rest := f.set.leaderThrottle.Charge(0, now); rest > 0 {
			f.throttleRest = rest
			return nil
		}
	}
	// The disk is read without the partition's lock. The reply's first batch goes out whatever its size, or a
	// reader could never pass it.
	req := commitlog.ReadRequest{
		Offset: offset, Limit: limit, AtLeastOne: f.bytes == 0,
		MaxBytes: max(0, min(int(e.asked.PartitionMaxBytes), f.maxBytes-f.bytes)),
	}
	e.records, err = p.log.Read(req)
	if !p.isStillOf(leaderEpoch) {
		return kerr.NotLeaderForPartition // the log may have been truncated, and written again, below the limit
	}
	if err != nil || e.records.Size() == 0 {
		return err
	}
	e.answer.Records, e.hasMore = &e.records, e.records.NextOffset() < limit
	f.isUrgent = f.isUrgent || e.hasMore // waiting would not make this answer any larger
	if f.reader.visibility == SeeStable {
		if err := e.listAborted(); err != nil {
			return err
		}
	}
	return e.convertFor(f.reader.version, req)
}

func (p *Partition) isStillOf(leaderEpoch int32) bool {
	p.mu.Lock()
	defer p.unlock()
	return p.checkEpoch(leaderEpoch) == nil
}

// position does the part of a read that needs the lock: it checks the reader's place in the log, counts a
// follower's fetch, and watches for what comes after the limit that it returns.
func (p *Partition) position(f *fetch, e *entry, now time.Time) (limit int64, leaderEpoch int32, err error) {
	p.mu.Lock()
	defer p.unlock()
	from, asked := &f.reader, &e.asked
	if from.isFollower() || from.version < 11 {
		err = p.checkLeader(asked.CurrentLeaderEpoch)
	} else {
		err = p.checkEpoch(asked.CurrentLeaderEpoch)
	}
	if from.isClient() {
		err = cmp.Or(p.checkRead(), err)
	}
	if err != nil {
		return 0, 0, err
	}
	claim := isr.Fetch{Replica: from.replica, BrokerEpoch: from.brokerEpoch, Offset: asked.FetchOffset}
	if from.isFollower() && (!p.leader.Accepts(claim) || e.hasMovedTo(p.leader.Dir(from.replica))) {
		return 0, 0, kerr.NotLeaderForPartition
	}
	if asked.LastFetchedEpoch > p.leaderEpoch {
		return 0, 0, kerr.OffsetOutOfRange
	}
	end, diverges := isr.Divergence(p.log, asked.LastFetchedEpoch, asked.FetchOffset)
	switch {
	case asked.FetchOffset < p.log.StartOffset(), from.isFollower() && isr.IsOutOfRange(p.log, asked.LastFetchedEpoch, asked.FetchOffset):
		return 0, 0, kerr.OffsetOutOfRange
	case diverges:
		e.answer.DivergingEpoch, e.answer.DivergingEnd = end.Epoch, end.EndOffset
	case asked.FetchOffset > p.log.EndOffset():
		return 0, 0, p.pastTheEnd()
	case from.isFollower():
		p.countFetch(f, e, claim, now)
	default:
		e.answer.PreferredReplica = p.nearestReplica(f, asked.FetchOffset)
		p.onCommit.add(&e.onCommit)
	}
	e.answer.HighWatermark, e.answer.LastStableOffset = p.log.HighWatermark(), p.log.LastStableOffset()
	e.answer.StartOffset = p.log.StartOffset()
	return p.visibleEnd(from.visibility), p.leaderEpoch, nil
}

// hasMovedTo reports whether a follower's directory has changed since it named its position. That may be of the old
// log or of the new, so it is refused until the follower names it again.
func (e *entry) hasMovedTo(dir protocol.UUID) bool {
	if !e.isPlaced {
		e.placedIn, e.isPlaced = dir, true
	}
	return dir != e.placedIn
}

// pastTheEnd keeps a consumer from resetting its position only because the follower that it reads from is behind.
func (p *Partition) pastTheEnd() error {
	if p.leader == nil {
		return kerr.OffsetNotAvailable
	}
	return kerr.OffsetOutOfRange
}

func (p *Partition) countFetch(f *fetch, e *entry, claim isr.Fetch, now time.Time) {
	p.onCommit.remove(&e.onCommit) // a commit by this very fetch is no news to it
	p.leader.Fetched(claim, p.log.EndOffset(), now)
	p.review(now)
	p.onAppend.add(&e.onAppend)
	p.onCommit.add(&e.onCommit)
	p.starts.note(claim.Replica, e.asked.LogStartOffset)
	f.isUrgent = f.isUrgent || p.starts != nil && p.log.StartOffset() != e.sentStartOffset // a DeleteRecords waits
	_, inISR := p.leader.Progress(claim.Replica)
	e.isThrottled = !inISR && p.topic.settings.Load().leaderThrottled.covers(p.id.Partition)
	// A new high watermark rides on the next records, unless consumers wait for it at the follower.
	f.isUrgent = f.isUrgent || now.Before(p.redirectedUntil) && p.log.HighWatermark() != e.sentHighWatermark
}

// redirectMemory is how long consumers are taken to read from a follower after one was sent there. Clients come
// back to the leader every five minutes by default.
const redirectMemory = 15 * time.Minute

// nearestReplica returns the in-sync follower in the consumer's rack that it should read from, or -1.
func (p *Partition) nearestReplica(f *fetch, offset int64) int32 {
	rack := f.reader.rack
	if p.leader == nil || rack == "" || rack == p.set.options.Node.Rack || !f.settings.readsByRack {
		return -1
	}
	nearest, furthestEnd := int32(-1), offset-1
	for _, id := range p.replicas {
		end, inISR := p.leader.Progress(id)
		broker := p.set.Image().Broker(id)
		if _, isReachable := DescribeBroker(broker, f.reader.listener); isReachable && inISR && broker.Rack == rack && end > furthestEnd {
			nearest, furthestEnd = id, end
		}
	}
	if nearest >= 0 {
		p.redirectedUntil = time.Now().Add(redirectMemory)
	}
	return nearest
}

func (e *entry) listAborted() error {
	aborted, err := e.partition.log.Aborted(e.asked.FetchOffset, e.records.NextOffset())
	for _, t := range aborted {
		e.answer.Aborted = append(e.answer.Aborted,
			kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: t.ProducerID, FirstOffset: t.FirstOffset})
	}
	return err
}

// convertFor rewrites the answer's records for a reader that predates format 2. It reads on past markers and empty
// batches, since such a reader moves only by the records that it gets.
func (e *entry) convertFor(version int16, req commitlog.ReadRequest) error {
	if version >= 4 {
		return nil
	}
	for e.answer.Records = nil; e.records.Size() > 0; {
		stored, err := e.records.AppendTo(nil)
		if err != nil {
			return err
		}
		if e.answer.Bytes, err = batch.Downconvert(nil, stored, int8(version/2), e.asked.FetchOffset); err != nil || len(e.answer.Bytes) > 0 {
			return err
		}
		req.Offset = e.records.NextOffset()
		if e.records, err = e.partition.log.Read(req); err != nil {
			return err
		}
	}
	return nil
}
