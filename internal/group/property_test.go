package group

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// randomRun plays seeded commands against one group, and checks the machine after each.
func randomRun(t *testing.T, seed uint64) *scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(choices string) string {
		words := strings.Fields(choices)
		return words[random.IntN(len(words))]
	}
	s := &scenario{world: newWorld(), clients: map[string]*client{}}
	for i := range 300 {
		verb := pick("join join join join sync sync sync heartbeat commit commit commit sleep sleep leave other")
		name := pick("a b c d")
		args := arguments{
			"topic": pick("t t u v"), "offset": fmt.Sprint(i), "version": pick("3 5 9"), "rebalance": pick("0s 5s 30s"),
			"protocols": pick("range range range,sticky sticky,range,range sticky"), "max-size": pick("2 100"), name: "x",
		}
		if name >= "c" {
			args["instance"] = pick("i i j")
		}
		if verb == "join" && random.IntN(3) == 0 {
			args["id"] = ""
		}
		switch verb {
		case "other":
			verb = pick("failover delete-offset delete-topic delete-group")
		case "sleep":
			name = pick("10ms 200ms 200ms 200ms 6s 40s 30h")
		}
		s.do(verb, name, args)
		if err := checkInvariants(s.machine); err != nil {
			t.Fatalf("seed %d, command %d (%s %s %v): %v", seed, i, verb, name, args, err)
		}
	}
	return s
}

func checkInvariants(m *Machine) error {
	for _, g := range m.groups {
		c, joining := g.classic, 0
		for _, member := range c.members {
			isWaiting := member.joinReply != nil || member.syncReply != nil
			if member.joinReply != nil {
				joining++
			}
			switch {
			case c.byID[member.MemberID] != member, member.InstanceID != nil && c.byInstance[*member.InstanceID] != member:
				return fmt.Errorf("%s cannot be looked up", member.MemberID)
			case !isWaiting && !member.session.IsSet():
				return fmt.Errorf("%s would stay for ever", member.MemberID)
			case member.joinReply != nil && c.state != PreparingRebalance, member.syncReply != nil && c.state != CompletingRebalance:
				return fmt.Errorf("%s waits in a group that is %s", member.MemberID, c.state)
			}
		}
		switch {
		case joining != c.joining, len(c.byID) != len(c.members):
			return fmt.Errorf("the counts are off in %+v", c)
		case c.state == Empty && len(c.members) > 0, len(c.members) > 0 && !slices.Contains(c.members, c.leader):
			return fmt.Errorf("the members do not fit %+v", c)
		case (c.state == PreparingRebalance || c.state == CompletingRebalance) && !c.phase.IsSet():
			return fmt.Errorf("the group would stay %s for ever", c.state)
		}
	}
	return nil
}

func TestTheSameEventsGiveTheSameRecordsAndReplies(t *testing.T) {
	for seed := range uint64(100) {
		first, second := randomRun(t, seed), randomRun(t, seed)
		if !reflect.DeepEqual(first.log, second.log) || first.out.String() != second.out.String() {
			t.Fatalf("seed %d: two runs differ", seed)
		}
	}
}

func TestAnAbandonedGroupLeavesNothingBehind(t *testing.T) {
	for seed := range uint64(100) {
		s := randomRun(t, seed)
		s.sleep(26 * time.Hour)
		if _, isSet := s.driver.Deadline(); isSet || len(s.machine.groups) > 0 || len(s.load(s.log).groups) > 0 {
			t.Fatalf("seed %d: left %v, and a timer: %v", seed, s.machine.List(), isSet)
		}
	}
}
