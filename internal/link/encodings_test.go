package link

import (
	"testing"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig/golden"
)

type pinned interface{ pin(values map[string]any) }

func (t task[Q, R]) pin(values map[string]any) {
	values["task "+t.name], values["task "+t.name+": reply"] = *new(Q), *new(R)
}

func (q question[Q, R]) pin(values map[string]any) {
	values["question "+q.name], values["question "+q.name+": reply"] = *new(Q), *new(R)
}

func TestRequestsKeepTheirEncodings(t *testing.T) {
	values := map[string]any{
		"command": admin.LinkCommand{}, "command: reply": admin.PrivateReply[admin.LinkReport]{}, "task": workRequest{}, "question": peerRequest{},
	}
	for _, task := range tasks {
		task.(pinned).pin(values)
	}
	for _, question := range []pinned{helloQuestion, joinQuestion, imageQuestion, endsQuestion, yieldQuestion, demoteQuestion, copiedQuestion} {
		question.pin(values)
	}
	golden.Encodings(t, values)
}
