package ecosystem

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// franzGoSkip is part of the one reason for which a test may skip itself. Kafka 4.4 advertises Produce from version 0 too.
const franzGoSkip = "broker still takes produce v2"

// franzGoRace stops reading when it has records of two topics. It subscribes to __consumer_offsets besides its two, so
// it fails whenever that topic's records arrive before one of theirs, on Kafka 4.4 too. It cannot pass without reading both.
const franzGoRace, franzGoRaceAttempts = "Test848RegexBrokerResolves", 20

// franzGoRun is the result of one go test, by test. The name "" is the package.
type franzGoRun struct{ outcomes, printed map[string]string }

func runFranzGo(c loginCluster, selection ...string) franzGoRun {
	c.t.Helper()
	cmd := exec.Command("go", slices.Concat([]string{"test", "-json", "-count", "1", "-timeout", "8m"}, selection, []string{"github.com/twmb/franz-go/pkg/kgo"})...)
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+c.bootstrap(), "KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000",
		"KGO_TEST_SCRAM=user:secret", "KGO_TEST_SCRAM_SEEDS="+c.logins, "KGO_TEST_OAUTH_SEEDS="+c.logins)
	cmd.Stderr = c.t.Output()
	rig.DieWithParent(cmd)
	events, _ := cmd.Output() // a failure shows in the outcomes

	run := franzGoRun{map[string]string{}, map[string]string{}}
	for decoder := json.NewDecoder(bytes.NewReader(events)); decoder.More(); {
		var event struct{ Action, Test, Output string }
		must(c.t, decoder.Decode(&event))
		run.printed[event.Test] += event.Output
		switch event.Action {
		case "run", "pass", "skip", "fail":
			run.outcomes[event.Test] = event.Action
		}
	}
	return run
}

// loginCluster also has a listener with SCRAM and with the unsigned tokens that franz-go's tests send.
type loginCluster struct {
	cluster
	logins string
}

func startWithLogins(t *testing.T) (c loginCluster) {
	c.cluster = layOut(t, rig.Klamm(klammBinary), rig.Combined(3, map[string]string{
		"sasl.enabled.mechanisms":            "SCRAM-SHA-256,OAUTHBEARER",
		"sasl.server.callback.handler.class": "org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler",
	}))
	for _, node := range c.Nodes {
		var err error
		c.logins, err = c.AddListener(node.ID, "LOGIN", "SASL_PLAINTEXT")
		must(t, err)
	}
	c.start()
	users, err := c.admin().AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "user", Password: "secret", Mechanism: kadm.ScramSha256, Iterations: 4096}})
	must(t, errors.Join(err, users.Error()))
	return c
}

func TestFranzGoPassesItsOwnTests(t *testing.T) {
	klamm := startWithLogins(t)
	run := runFranzGo(klamm, "-skip", "Share")
	outcomes, printed := run.outcomes, run.printed
	for range franzGoRaceAttempts {
		if outcomes[franzGoRace] != "fail" || !strings.Contains(printed[franzGoRace], "did not consume from") {
			break
		}
		t.Logf("%s lost its race, and runs again", franzGoRace)
		again := runFranzGo(klamm, "-run", franzGoRace)
		outcomes[franzGoRace], printed[franzGoRace] = again.outcomes[franzGoRace], again.printed[franzGoRace]
		outcomes[""] = again.outcomes[""] // any other test that failed, or never ended, is found below
	}

	tests, subtests := 0, 0
	for name, outcome := range outcomes {
		output := printed[name]
		switch {
		case name == "":
		case strings.Contains(output, "skipping validation"):
			t.Errorf("%s met a stale commit, and so checked nothing:\n%s", name, harness.LastLines(output))
		case outcome == "pass" && strings.Contains(name, "/"):
			subtests++
		case outcome == "pass":
			tests++
		case outcome == "skip" && strings.Contains(output, franzGoSkip):
			t.Log(output)
		default:
			t.Errorf("%s did not pass:\n%s", name, harness.LastLines(output))
		}
	}
	t.Logf("%d tests and %d subtests passed", tests, subtests)
	if outcomes[""] != "pass" {
		t.Fatalf("the package did not pass:\n%s", harness.LastLines(printed[""]))
	}
	for _, name := range []string{"TestGroupETL", "TestTxnEtl", "TestSCRAMAuth", "TestOAuthAuth"} {
		if outcomes[name] != "pass" {
			t.Errorf("%s did not run", name)
		}
	}
}
