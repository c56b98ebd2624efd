package upkeep

import (
	"testing"

	"github.com/klamm-io/klamm/internal/rig/golden"
)

func TestRequestsKeepTheirEncodings(t *testing.T) {
	golden.Encodings(t, map[string]any{"cleaned": cleanedRequest{}, "cleaned: reply": cleanedReply{}})
}
