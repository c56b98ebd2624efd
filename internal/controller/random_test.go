package controller

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
)

// history throws random events at one partition, and keeps count of the records that each replica holds.
type history struct {
	*world
	random    *rand.Rand
	held      map[int32]int
	committed int
}

func (h *history) step() {
	id, p := 1+h.random.Int32N(5), h.partition()
	same := func(r *Registration) { r.Broker.Dirs = slices.Clone(h.image.Broker(id).Dirs) }
	rack := inRack(fmt.Sprint(id % 2))
	switch h.random.IntN(16) {
	case 0, 1:
		h.kill(id)
	case 2:
		h.start(id, rack, same, h.cleanly)
	case 3:
		h.held[id] = h.random.IntN(h.held[id] + 1)
		h.start(id, rack, same)
	case 4:
		h.held[id] = 0
		h.start(id, rack, same, wiped, h.cleanly)
	case 5:
		var target []int32
		for _, i := range h.random.Perm(5)[:h.random.IntN(5)] {
			target = append(target, int32(i)+1)
		}
		_ = h.reassign(target...) // an empty target cancels, which may be refused
	case 6:
		key := []string{"min.insync.replicas", "min.insync.racks"}[h.random.IntN(2)]
		h.must(h.set(kmsg.ConfigResourceTypeTopic, "t", key, fmt.Sprint(1+h.random.IntN(3))))
	case 7:
		h.failOver()
		h.pass(time.Duration(h.random.IntN(4))*time.Second, id)
	case 8:
		if p.Leader == metadata.NoLeader && h.random.IntN(4) == 0 {
			_ = h.elect(uncleanElection) // there may be no one to elect
		}
	case 9, 10:
		h.report(id, 0, int64(h.held[id]))
	case 11:
		if p.Leader != metadata.NoLeader && p.Leader != id {
			h.must(h.alter(h.propose(without(p.ISR, id)...)))
		}
	default:
		if h.beat(id); p.Leader != metadata.NoLeader && slices.Contains(p.Replicas, id) && !slices.Contains(p.ISR, id) {
			h.held[id] = h.held[p.Leader]
			_ = h.alter(h.propose(append(slices.Clone(p.ISR), id)...)) // it may end a reassignment, and the leadership
		}
	}
}

func (h *history) check(before *metadata.Partition) {
	p := h.partition()
	if slices.ContainsFunc(h.notes, func(note Note) bool { return strings.Contains(note.Message, "may be lost") }) {
		h.committed = min(h.committed, h.held[p.Leader]) // the one kind of loss that is allowed: one that is logged
	}
	h.notes = nil
	claims := slices.Concat(p.ISR, p.ELR, p.LastKnownELR)
	meets := h.image.Meets(h.image.Minimum(h.image.Topic("t"), p), p.ISR)
	for problem, found := range map[string]bool{
		"an electable replica lacks committed records":  slices.ContainsFunc(slices.Concat(p.ISR, p.ELR), func(id int32) bool { return h.held[id] < h.committed }),
		"the leader is outside the ISR":                 slices.Contains(p.ISR, p.Leader) != (len(p.ISR) > 0) || len(p.ISR) == 0 && p.Leader != metadata.NoLeader,
		"an offline replica is in the ISR":              len(without(p.ISR, h.image.OfflineReplicas(p)...)) != len(p.ISR),
		"an eligible replica is there, and not leading": p.Leader == metadata.NoLeader && len(without(p.ELR, h.image.OfflineReplicas(p)...)) > 0,
		"the sets overlap, or hold a stranger":          len(without(p.Replicas, claims...)) != len(p.Replicas)-len(claims),
		"stale replicas are eligible":                   meets && len(claims) != len(p.ISR),
		"the leader changed within an epoch":            p.LeaderEpoch < before.LeaderEpoch || p.Leader != before.Leader && p.LeaderEpoch == before.LeaderEpoch,
		"the partition changed within an epoch":         !p.Equal(before) && p.PartitionEpoch <= before.PartitionEpoch,
	} {
		if found {
			h.Fatalf("%s\nbefore %+v\nafter  %+v\n%d committed, held %v", problem, before, p, h.committed, h.held)
		}
	}
	if meets {
		h.committed++
		for _, id := range p.ISR {
			h.held[id] = h.committed
		}
	}
}

func play(t *testing.T, seed uint64) []byte {
	h := &history{world: newWorld(t, 0), random: rand.New(rand.NewPCG(seed, 0)), held: map[int32]int{}}
	for id := int32(1); id <= 5; id++ {
		h.start(id, inRack(fmt.Sprint(id%2)))
	}
	h.must(h.create(counted("t", 1, 3)))
	h.must(h.create(counted("other", 3, 2)))
	for range 400 {
		before := h.partition()
		h.step()
		h.check(before)
	}
	if h.committed == 0 && h.partition().PartitionEpoch < 20 {
		t.Fatal("the history did nothing")
	}
	return h.image.Snapshot()
}

func TestRandomHistoriesLoseNothingUnloggedAndRepeatExactly(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			if first := play(t, seed); seed%10 == 0 && !bytes.Equal(first, play(t, seed)) {
				t.Fatal("the same events gave another image")
			}
		})
	}
}
