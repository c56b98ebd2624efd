package admin

import (
	"strings"
	"testing"
)

func TestTroubleNamesOnlyWhatHoldsAndWhatWouldHelp(t *testing.T) {
	h := &Health{Brokers: []Broker{{ID: 1, Rack: "a"}, {ID: 2, Rack: "a", Fenced: true}, {ID: 3, Rack: "b", Fenced: true}}}
	settings := []Setting{{Name: "min.insync.racks", Value: new("2")}}
	for want, p := range map[string]Partition{
		"a replica is out of sync, since broker 2 is down": {Leader: 1, Replicas: []int32{1, 2}, ISR: []int32{1}},
		"so acks=all is refused, since broker 3 is down":   {Leader: 1, Replicas: []int32{1, 3}, ISR: []int32{1}},
		"since broker 4 is not registered":                 {Leader: 1, Replicas: []int32{1, 4}, ISR: []int32{1}},
		"unclean --topic t --partition N for each":         {Leader: -1, Replicas: []int32{1, 2}, ELR: []int32{2}},
		"are gone; to go on without them, run klamm leader-election --election-type unclean --topic t --partition N for each": {
			Leader: -1, Replicas: []int32{1}, LastKnownELR: []int32{1},
		},
		"and there is no other replica": {Leader: -1, Replicas: []int32{2}, ELR: []int32{2}},
	} {
		if got := h.trouble("t", p, settings); !strings.HasSuffix(got, want) {
			t.Errorf("%+v: got %q, want it to end in %q", p, got, want)
		}
	}
}
