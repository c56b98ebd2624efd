package link_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
)

// Scenarios 4 and 5.
func TestGroupsResumeAtTheirOwnOffsets(t *testing.T) {
	a, b := linked(t, 1)
	a.create("t", 1)
	a.write("t", "0", "1", "2", "3")
	for group, offset := range map[string]int64{"zero": 0, "behind": 1, "ahead": 99, "busy": 1} {
		a.commit(group, "t", offset)
	}
	b.awaitOffset("zero", "t", 0)
	b.awaitOffset("behind", "t", 1)
	b.awaitOffset("ahead", "t", 4)
	b.awaitOffset("busy", "t", 1)
	busy := b.client(kgo.ConsumerGroup("busy"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	read(t, busy, "1")

	cut(a, b)
	b.awaitStatus("State:failing")
	a.write("t", "4")
	a.commit("busy", "t", 4)
	a.commit("behind", "t", 0)
	b.Heal()
	b.awaitOffset("behind", "t", 0)
	b.awaitOffset("ahead", "t", 5)
	b.awaitOffset("busy", "t", 1)
	b.awaitStatus("State:running")

	// A group that moves after its topic still resumes at its record, and then the source has no more say.
	b.Link(verb(admin.LinkPromote))
	a.commit("zero", "t", 3)
	b.awaitOffset("zero", "t", 3)
	b.commit("zero", "t", 4)
	a.commit("zero", "t", 2)
	a.commit("behind", "t", 2)
	b.awaitOffset("behind", "t", 2)
	b.awaitOffset("zero", "t", 4)
}

// Scenario 7, and a group that moves between two sites that are both written to.
func TestActiveActiveNeitherLoopsNorLosesAGroupsPlace(t *testing.T) {
	t.Parallel()
	a, b, c := newSite(t, 0, 1), newSite(t, 0, 1), newSite(t, 0, 1)
	link := func(to, from *site, name, prefix string) {
		command := creating(from)
		command.Name, command.Prefix = name, prefix
		to.Link(command)
	}
	a.create("orders", 1)
	b.create("orders", 1)
	link(b, a, "l", "A.")
	link(a, b, "l", "B.")
	a.awaitValues("B.orders") // else a second-hand copy could come first, and the site have both
	link(c, b, "l", "b-")
	link(b, c, "odd", "from_c_")
	link(a, c, "odd", "")
	a.refuses(admin.LinkCommand{Verb: admin.LinkCreate, Name: "self", Source: new(a.Address(1)), Prefix: "again."}, "this very cluster")
	a.write("orders", "a0", "a1", "a2")
	b.write("orders", "b0", "b1")
	c.awaitValues("b-A.orders", "a0", "a1", "a2")
	a.awaitValues("B.orders", "b0", "b1")

	a.commit("g", "orders", 2)
	a.commit("g", "B.orders", 1)
	b.awaitOffset("g", "A.orders", 2)
	b.awaitOffset("g", "orders", 1)
	b.commit("g", "A.orders", 3)
	b.commit("g", "orders", 0)
	a.awaitOffset("g", "orders", 3)
	a.awaitOffset("g", "B.orders", 0)

	// One more topic goes all the way round, and by then any echo has had its chance.
	c.create("last", 1)
	c.write("last", "c0")
	a.awaitValues("last", "c0")
	b.awaitValues("from_c_last", "c0")
	b.awaitOffset("g", "A.orders", 3)
	a.awaitOffset("g", "orders", 3)
	for s, want := range map[*site]int{a: 3, b: 3, c: 3} {
		var names []string
		for topic := range s.Image().Topics() {
			if !strings.HasPrefix(topic.Name, "__") && topic.Name != "B.from_c_last" && topic.Name != "A.last" {
				names = append(names, topic.Name)
			}
		}
		if len(names) != want {
			t.Errorf("a site has the topics %q", names)
		}
	}
}

func TestAGroupFollowsFromAMirrorOfATopicThatWasItselfPromoted(t *testing.T) {
	a, b := linked(t, 1)
	a.create("t", 1)
	a.write("t", "0")
	b.awaitValues("t", "0")
	b.Link(forced(admin.LinkPromote))
	b.write("t", "1", "2")
	must(0, must(a.admin().DeleteTopics(rig.Context(t), "t"))(t).Error())(t)
	a.Link(creating(b))
	a.awaitValues("t", "0", "1", "2")
	a.commit("g", "t", 3)
	b.awaitOffset("g", "t", 3)
}
