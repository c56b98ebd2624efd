package ecosystem

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

// The tests of franz-go that may skip themselves, by a part of the reason that they give.
var franzGoSkips = []string{
	"KGO_TEST_SCRAM_SEEDS", // these two need a listener that authenticates
	"KGO_TEST_OAUTH_SEEDS",
	"broker still takes produce v2", // Kafka 4.4 advertises Produce from version 0 too
}

func TestFranzGoPassesItsOwnTests(t *testing.T) {
	klamm := startKlamm(t)
	cmd := exec.Command("go", "test", "-json", "-count", "1", "-timeout", "8m", "-skip", "Share", "github.com/twmb/franz-go/pkg/kgo")
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+klamm.bootstrap(), "KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	rig.DieWithParent(cmd)
	events, runErr := cmd.Output()

	printed, outcomes := map[string][]byte{}, map[string]string{} // by test; "" is the package
	for decoder := json.NewDecoder(bytes.NewReader(events)); ; {
		var event struct{ Action, Test, Output string }
		err := decoder.Decode(&event)
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		printed[event.Test] = append(printed[event.Test], event.Output...)
		switch event.Action {
		case "run", "pass", "skip", "fail":
			outcomes[event.Test] = event.Action
		}
	}

	tests, subtests := 0, 0
	for name, outcome := range outcomes {
		output := string(printed[name])
		switch {
		case name == "":
		case strings.Contains(output, "skipping validation"):
			t.Errorf("%s met a stale commit, and so checked nothing:\n%s", name, lastLines(output))
		case outcome == "pass" && strings.Contains(name, "/"):
			subtests++
		case outcome == "pass":
			tests++
		case outcome == "skip" && containsAny(output, franzGoSkips):
			t.Log(output)
		default:
			t.Errorf("%s did not pass:\n%s", name, lastLines(output))
		}
	}
	t.Logf("%d tests and %d subtests passed", tests, subtests)
	if runErr != nil {
		t.Fatalf("%v\n%s\n%s", runErr, lastLines(string(printed[""])), &stderr)
	}
	for _, name := range []string{"TestGroupETL", "TestTxnEtl"} {
		if outcomes[name] != "pass" {
			t.Errorf("%s did not run", name)
		}
	}
}

func containsAny(text string, parts []string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}
