package txn

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/coordinator"
)

func TestRandomRunsFenceZombiesAndLeaveNothingBehind(t *testing.T) {
	for seed := range uint64(300) {
		random, s := rand.New(rand.NewPCG(seed, 0)), newScenario()
		pick := func(choices string) string {
			words := strings.Split(choices, "|")
			return words[random.IntN(len(words))]
		}
		for range 150 {
			line := pick("start|init|add|add|add|verify|commit|commit|abort") + pick(" a| a| b") + pick(" version=1| version=2") +
				pick(" to=t| to=u,t") + pick("||| reply=lost")
			before := s.machine.Describe("x")
			if random.IntN(2) == 0 {
				line = pick("marked|marked|marked|marked|failover|sleep 100ms|sleep 6s")
			} else if before != nil && before.State == empty && random.IntN(4) == 0 {
				line = "age a"
			}
			s.play(line + "\n")
			if err := s.check(before); err != nil {
				t.Fatalf("seed %d: %v, after\n%s", seed, err, s.out.String())
			}
		}
		for _, line := range []string{"sleep 1s", "marked", "sleep 11s", "marked", "sleep 1h"} {
			s.play(line + "\n")
		}
		if _, isSet := s.driver.Deadline(); isSet || len(s.machine.entries) > 0 {
			t.Fatalf("seed %d: left %v, and a timer: %v", seed, s.machine.List(), isSet)
		}
	}
}

func (s *scenario) check(before *Description) error {
	e := s.machine.entries["x"]
	switch {
	case e == nil:
		return nil
	case e.isPrepared() != (s.sent != nil), e.isPrepared() == e.timer.IsSet():
		return fmt.Errorf("the id would stay %v for ever", e.state)
	case e.state == ongoing && e.producer.Epoch == fencingEpoch, e.producer.Epoch < 0:
		return fmt.Errorf("%v cannot be fenced", e.producer)
	case before != nil && before.Producer.ID == e.producer.ID && before.Producer.Epoch > e.producer.Epoch:
		return fmt.Errorf("the epoch went back to %v", e.producer)
	case s.clients["a"] == e.producer && s.clients["b"] == e.producer && e.producer != (Producer{}):
		return fmt.Errorf("two clients are %v", e.producer)
	case !reflect.DeepEqual(load(s.log[len(s.log)-1:]).entries["x"].stored, e.stored):
		return fmt.Errorf("the last record alone does not give %+v", e.stored)
	}
	return nil
}

func TestRecordsHaveTheDocumentedBytes(t *testing.T) {
	s := newScenario()
	for _, line := range []string{"start a", "add a", "commit a"} {
		s.play(line)
	}
	const want = `0000 000178 = 0001 0000000000000001 0001 00002710 02 02 0274 02 00000000 00 00000000000f4240 00000000000f4240
		03 0008 0000000000000001 0202 0002 904e02 0000`
	if got := fmt.Sprintf("%x=%x", s.log[2].Key, s.log[2].Value); got != strings.Join(strings.Fields(want), "") {
		t.Errorf("got %s", got)
	}
}

func TestReplaySkipsWhatItNeedNotKnowAndRefusesDamage(t *testing.T) {
	good := (&stored{previous: NoProducer}).record("x")
	if m := load([]coordinator.Record{tombstone("orphan"), {Key: []byte{0, 9}, Value: []byte{1}}, good}); len(m.entries) != 1 {
		t.Errorf("loaded %v", m.List())
	}
	for name, record := range map[string]coordinator.Record{
		"no key":        {Value: good.Value},
		"short key":     {Key: good.Key[:3], Value: good.Value},
		"short value":   {Key: good.Key, Value: good.Value[:5]},
		"newer version": {Key: good.Key, Value: append([]byte{0, 2}, good.Value[2:]...)},
		"unknown state": (&stored{state: 9}).record("x"),
	} {
		if load(nil).Replay(record) == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
