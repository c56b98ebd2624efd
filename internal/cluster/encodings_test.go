package cluster

import (
	"testing"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/rig/golden"
)

func TestRecordsAndRequestsKeepTheirEncodings(t *testing.T) {
	golden.Encodings(t, map[string]any{
		"record": metadata.Record{}, "backup": backup{}, "request": request[nothing]{}, "request: reply": reply[nothing]{}, "refusal": refusal{},
		"register": controller.Registration{}, "register: reply": registered{},
		"heartbeat": controller.Heartbeat{}, "heartbeat: reply": heartbeatReply{},
		"feed": feedRequest{}, "feed: reply": feedReply{},
		"change link": controller.LinkChange{}, "change link: reply": controller.LinkOutcome{},
		"forward": forwarded{}, "producer ids, hand over": run{}, "internal topic": controller.InternalTopic{}, "place": controller.Placement{},
	})
}
