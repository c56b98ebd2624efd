package oracle

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/rig"
)

// filled makes a topic of three partitions, which hold two batches, one, and none.
func (s *side) filled() topic {
	a := s.create(rig.Topic{Name: "a", Partitions: 3, Config: keepForever})
	s.ask(a.produce(0, plain("a", "b", "c")))
	s.ask(a.produce(0, encode(batch.NoProducer, batch.Gzip, batch.Record{Timestamp: epoch + 50}, batch.Record{Timestamp: epoch + 30})))
	s.ask(a.produce(1, plain("f")))
	return a
}

func TestFetch(t *testing.T) {
	type partition = kmsg.FetchRequestTopicPartition
	single.eachVersion(t, kmsg.Fetch, func(s *side, version int16) {
		a := s.filled()
		all := func(edit func(*kmsg.FetchRequest)) *kmsg.FetchRequest { return with(a.fetch(0, 0, 0), edit) }
		s.check("from the start", a.fetch(0, 0, 0))
		s.check("from inside a batch", a.fetch(4))
		s.check("at the end", a.fetch(5, 1, 0))
		s.check("past the end", a.fetch(6, 2, 1))
		s.check("before the start", a.fetch(-1))
		s.check("unknown partition", a.fetch(5, 1, 0, 0))
		s.check("unknown topic", missing.fetch(0))
		s.check("no topics", kmsg.NewPtrFetchRequest())
		s.check("read committed", all(func(r *kmsg.FetchRequest) { r.IsolationLevel = 1 }))
		s.check("read committed, at the end", with(a.fetch(5, 1, 0), func(r *kmsg.FetchRequest) { r.IsolationLevel = 1 }))
		s.check("a wait that runs out", all(func(r *kmsg.FetchRequest) { r.MinBytes, r.MaxWaitMillis = 10_000, 20 }))
		s.check("an error ends a wait", with(a.fetch(5, 9), func(r *kmsg.FetchRequest) { r.MaxWaitMillis = 60_000 }))
		for _, id := range []int32{-2, 9} {
			s.check(fmt.Sprint("as replica ", id), all(func(r *kmsg.FetchRequest) {
				if r.ReplicaID = id; version >= 15 {
					r.ReplicaState.ID = id
				}
			}))
		}
		s.check("a topic twice", with(a.fetch(0), func(r *kmsg.FetchRequest) { r.Topics = append(r.Topics, a.fetch(3).Topics...) }))
		for _, limit := range []int32{0, 1, 100} {
			s.check(fmt.Sprint("the reply's limit is ", limit), all(func(r *kmsg.FetchRequest) { r.MaxBytes = limit }))
			s.check(fmt.Sprint("the partition's limit is ", limit), a.fetchWith(func(p *partition) { p.PartitionMaxBytes = limit }))
		}
		for _, leaderEpoch := range []int32{0, 1} {
			s.check(fmt.Sprint("current epoch ", leaderEpoch), a.fetchWith(func(p *partition) { p.CurrentLeaderEpoch = leaderEpoch }))
			s.check(fmt.Sprint("last fetched epoch ", leaderEpoch), a.fetchWith(func(p *partition) { p.LastFetchedEpoch, p.FetchOffset = leaderEpoch, 3 }))
		}
		s.check("diverged", a.fetchWith(func(p *partition) { p.LastFetchedEpoch, p.FetchOffset = 0, 9 }))

		waiting := s.later("woken by a record", with(a.fetch(5), func(r *kmsg.FetchRequest) { r.MaxWaitMillis = 60_000 }))
		s.ask(a.produce(0, plain("late")))
		waiting()
	})
}

func TestFetchZstd(t *testing.T) {
	single.eachVersion(t, kmsg.Fetch, func(s *side, _ int16) {
		for _, setting := range []string{"producer", "zstd"} {
			a := s.create(rig.Topic{Name: setting, Config: map[string]string{"retention.ms": "-1", "compression.type": setting}})
			s.ask(a.produce(0, encode(batch.NoProducer, batch.Zstd, records("x")...)))
			s.check(setting, a.fetch(0))
		}
	})
}

func TestFetchSessions(t *testing.T) {
	single.eachVersion(t, kmsg.Fetch, func(s *side, version int16) {
		a := s.filled()
		var session int32
		in := func(label string, sessionEpoch int32, req *kmsg.FetchRequest) {
			req.SessionID, req.SessionEpoch = session, sessionEpoch
			resp := s.check(label, req, varies(`^SessionID=`)).(*kmsg.FetchResponse)
			s.note(label+", session", struct{ None, Same bool }{resp.SessionID == 0, resp.SessionID == session})
			if sessionEpoch == 0 {
				session = resp.SessionID
			}
		}
		in("opened", 0, a.fetch(0, 0, 0))
		if version < 7 {
			return
		}
		in("caught up", 1, a.fetch(5, 1))
		s.ask(a.produce(2, plain("new")))
		in("one has changed", 2, kmsg.NewPtrFetchRequest())
		in("an epoch again", 2, kmsg.NewPtrFetchRequest())
		in("forgotten", 3, with(kmsg.NewPtrFetchRequest(), func(r *kmsg.FetchRequest) {
			r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: a.name, TopicID: a.id, Partitions: []int32{2}}}
		}))
		in("an unknown topic joins", 4, missing.fetch(0))
		in("its error is repeated", 5, kmsg.NewPtrFetchRequest())
		in("closed", -1, a.fetch(5))
		in("after closing", 6, a.fetch(5))
		in("opened with nothing", 0, kmsg.NewPtrFetchRequest())
	})
}

func TestListOffsets(t *testing.T) {
	single.eachVersion(t, kmsg.ListOffsets, func(s *side, _ int16) {
		a := s.filled()
		for _, timestamp := range []int64{-7, -6, -5, -4, -3, -2, -1, 0, epoch + 10, epoch + 11, epoch + 25, epoch + 50, epoch + 51} {
			s.check(fmt.Sprint("at ", timestamp), a.listOffsets(0, timestamp))
			s.check(fmt.Sprint("empty, at ", timestamp), a.listOffsets(2, timestamp))
		}
		latest := func(label string, edit func(*kmsg.ListOffsetsRequest)) {
			s.check(label, with(a.listOffsets(0, -1), edit))
		}
		latest("read committed", func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 })
		latest("a debugging replica", func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = -2 })
		latest("the current epoch", func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 0 })
		latest("a future epoch", func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 1 })
		s.check("a partition twice", with(a.listOffsets(0, -1), func(r *kmsg.ListOffsetsRequest) {
			r.Topics[0].Partitions = slices.Repeat(r.Topics[0].Partitions, 2)
		}), differs("repeated-names", `Partitions\[0#2\]`))
		latest("no topics", func(r *kmsg.ListOffsetsRequest) { r.Topics = nil })
		s.check("unknown partition", a.listOffsets(3, -1))
		s.check("unknown topic", missing.listOffsets(0, -1))
	})
}

func TestOffsetForLeaderEpoch(t *testing.T) {
	single.eachVersion(t, kmsg.OffsetForLeaderEpoch, func(s *side, _ int16) {
		a := s.filled()
		for _, leaderEpoch := range []int32{-1, 0, 1} {
			s.check(fmt.Sprint("epoch ", leaderEpoch), a.endOfEpoch(0, leaderEpoch, -1))
			s.check(fmt.Sprint("empty, epoch ", leaderEpoch), a.endOfEpoch(2, leaderEpoch, 0))
		}
		s.check("a future epoch", a.endOfEpoch(0, 0, 1))
		s.check("unknown partition", a.endOfEpoch(3, 0, -1))
		s.check("unknown topic", missing.endOfEpoch(0, 0, -1))
	})
}
