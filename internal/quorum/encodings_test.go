package quorum

import (
	"testing"

	"github.com/klamm-io/klamm/internal/rig/golden"
)

func TestFilesAndRequestsKeepTheirEncodings(t *testing.T) {
	golden.Encodings(t, map[string]any{"state": state{}, "snapshot": snapshot{}, "raft": envelope{}, "hello": hello{}, "hello: reply": status{}})
}
