package txn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/protocol"
)

func played(script string) *scenario {
	s := newScenario()
	for command := range strings.SplitSeq(script, ";") {
		s.play(command)
	}
	return s
}

func TestAFailoverCommitsOnlyWhatTheCopyProvesCommitted(t *testing.T) {
	for name, c := range map[string]struct {
		script, topic string
		producer      Producer // of the open records
		want          string
	}{
		"ongoing":                   {"", "", Producer{1, 0}, "commit=false 1/0 [x]"},
		"prepared":                  {"commit a", "", Producer{1, 0}, "commit=true 1/1 [x]"},
		"prepared, in another":      {"commit a", "other", Producer{1, 0}, "commit=false 1/0 [x]"},
		"committed and unmarked":    {"commit a; marked", "", Producer{1, 0}, "commit=true 1/1 [x]"},
		"aborted":                   {"abort a; marked", "", Producer{1, 0}, "commit=false 1/0 [x]"},
		"the next":                  {"commit a; marked", "", Producer{1, 1}, "commit=false 1/1 [x]"},
		"an earlier":                {"abort a; marked; add a; commit a", "", Producer{1, 0}, "commit=false 1/0 [x]"},
		"aborted before a restart":  {"start b; marked; start b", "", Producer{1, 0}, "commit=false 1/0 [producer 1]"},
		"version 1, committed":      {"commit a version=1; marked", "", Producer{1, 0}, "commit=false 1/0 [x]"},
		"version 1, an aborted one": {"abort a version=1; marked; add a; commit a version=1", "", Producer{1, 0}, "commit=false 1/0 [x]"},
		"an unknown producer":       {"commit a", "", Producer{9, 0}, "commit=false 9/0 [producer 9 x]"},
	} {
		open := Open{Claim: Claim{c.producer.ID, protocol.TopicPartition{Topic: cmp.Or(c.topic, "t")}}, Epoch: c.producer.Epoch}
		markers, torn := Settle(load(played("start a; add a;"+c.script).log).Outcomes(), []Open{open})
		if got := fmt.Sprintf("commit=%v %d/%d %v", markers[0].Commit, markers[0].ProducerID, markers[0].ProducerEpoch, torn); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAFailoverNamesTheOpenAndTheRecentAndThenForgetsAll(t *testing.T) {
	_, torn := Settle([]Outcome{
		{ID: "old", ProducerID: 1}, {ID: "ongoing", ProducerID: 2, IsOngoing: true},
		{ID: "recent", ProducerID: 3, UpdatedMs: 1}, {ID: "newest", ProducerID: 4, UpdatedMs: 60_001},
	}, nil)
	if !slices.Equal(torn, []string{"newest", "ongoing", "recent"}) {
		t.Errorf("torn are %q", torn)
	}
	s := played("start a; add a")
	s.run((*Machine).Forget)
	s.play("failover")
	if s.play("commit a"); !strings.HasSuffix(s.out.String(), "a: INVALID_PRODUCER_ID_MAPPING\n") {
		t.Errorf("the producer is not fenced:\n%s", &s.out)
	}
}
