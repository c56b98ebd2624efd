package main

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestATakenDefaultPortIsAWarningAndAChosenOneAnError(t *testing.T) {
	if taken, err := net.Listen("tcp", "localhost:9680"); err == nil {
		defer taken.Close()
	} else {
		t.Skip("another program has the port, and may let go of it")
	}
	server := []string{"server", "--override", "listeners=PLAINTEXT://127.0.0.1:0", "--override", "log.dirs=" + t.TempDir()}
	cmd := klamm(server...)
	var logged strings.Builder
	cmd.Stderr = &logged
	printed, terminate := runUntil(t, cmd, "durability:")
	if terminate(); strings.Contains(printed, "console:") || !strings.Contains(logged.String(), `WARN msg="running without metrics and the console" address=localhost:9680`) {
		t.Errorf("it printed:\n%s%s", printed, logged.String())
	}
	for address, want := range map[string]string{"localhost:9680": "the port is taken", "9680": "must be host:port", "https://localhost:0": "ssl.keystore.location"} {
		cmd := klamm(append(server, "--override", "http.listener="+address)...)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 1 || !regexp.MustCompile("http.listener.*"+want).Match(out) {
			t.Errorf("%s: %v after printing %s", address, cmd.ProcessState, out)
		}
	}
}

func TestAControllerAloneShowsTheClusterAndAHealthyOneLogsNothing(t *testing.T) {
	listener := map[string]string{"http.listener": "127.0.0.1:0"}
	c := layOut(t, []rig.NodeSpec{{Roles: "controller", Properties: listener}, {Roles: "broker", Properties: listener}})
	start(t, c, 1)
	web := consoleOf(t, c.Node(1))
	web.Get("/readyz").Expect(http.StatusOK, "ready")
	web.Get("/").Expect(http.StatusServiceUnavailable, "No broker is running")
	start(t, c, 2)
	conn := rig.Dial(t, c.Node(2).Address)
	conn.Create(rig.Topic{Name: "t"})
	conn.Write("t", 0, "hello")
	before := c.Node(1).Output() + c.Node(2).Output()
	web.Get("/").Expect(http.StatusOK, "healthy.*Brokers up 1 of 1")
	web.Get("/topics/t/messages").Expect(http.StatusOK, "hello")
	web.Get("/metrics").Expect(http.StatusOK, "klamm_controller_active 1")
	if logged := regexp.MustCompile(`level=\w+`); len(logged.FindAllString(c.Node(1).Output()+c.Node(2).Output(), -1)) != len(logged.FindAllString(before, -1)) ||
		strings.Contains(before, "level=WARN") {
		t.Errorf("the nodes printed:\n%s%s", c.Node(1).Output(), c.Node(2).Output())
	}
}

func TestWithJSONLogsEveryLineIsJSON(t *testing.T) {
	c := layOut(t, rig.Combined(1, map[string]string{"logging.format": "json", "http.listener": "127.0.0.1:0", "odd\"key": "1"}))
	p := c.Node(1)
	lines := func() (all []map[string]any) {
		for line := range strings.Lines(p.Output()) {
			var entry map[string]any
			if err := json.Unmarshal([]byte(line), &entry); err != nil || entry["time"] == nil || entry["nodeId"] != 1.0 {
				t.Fatalf("%q: %v", line, err)
			}
			all = append(all, entry)
		}
		return all
	}
	start(t, c)
	rig.Eventually(t, func() error {
		if !strings.HasSuffix(p.Output(), "}\n") || !strings.Contains(p.Output(), "the node is ready") {
			return errors.New("the node has not said that it is ready")
		}
		return nil
	})
	got := lines()
	if len(got) != 2 || got[0]["level"] != "WARN" {
		t.Fatalf("it logged %v", got)
	}
	rig.NewWeb(t, got[1]["http"].(string)).Get("/healthz").Expect(http.StatusOK, "ok")

	p.Terminate()
	p.Properties["logging.level"] = "error"
	start(t, c)
	if p.Terminate(); len(lines()) != 2 {
		t.Errorf("at the level error it logged:\n%s", p.Output())
	}
}

func TestAControllerAloneIsNoWayAroundTheBrokersLogins(t *testing.T) {
	secured := map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT", "inter.broker.listener.name": "PLAINTEXT",
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256", "sasl.mechanism.inter.broker.protocol": "PLAIN", "http.listener": "127.0.0.1:0",
		"listener.name.plaintext.plain.sasl.jaas.config": rig.PlainModule + `username="root" password="secret" user_root="secret";`,
	}
	c := layOut(t, []rig.NodeSpec{{Roles: "controller", Properties: secured}, {Roles: "broker", Properties: secured}})
	for _, p := range c.Nodes {
		if err := p.Launch(); err != nil {
			t.Fatal(err)
		}
	}
	controller, broker := consoleOf(t, c.Node(1)), consoleOf(t, c.Node(2))
	controller.Get("/topics").Expect(http.StatusOK, "^Log in")
	broker.Post("/login", "user", "root", "password", "secret").Expect(http.StatusOK, "Logged in")
	broker.Post("/users", "do", "set", "user", "alice", "password", "one").Expect(http.StatusOK, "saved")
	controller.Post("/login", "user", "alice", "password", "two").Expect(http.StatusUnauthorized, "")
	controller.Post("/login", "user", "alice", "password", "one").Expect(http.StatusOK, "Logged in as alice.*healthy")
}

func consoleOf(t *testing.T, p *rig.Process) (web *rig.Web) {
	t.Helper()
	rig.Eventually(t, func() error {
		found := regexp.MustCompile(`console: +(\S+)\n`).FindStringSubmatch(p.Output())
		if found == nil {
			return errors.New("the node has not said that it is ready")
		}
		web = rig.NewWeb(t, found[1])
		return nil
	})
	return web
}
