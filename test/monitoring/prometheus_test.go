package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

func shipped(t *testing.T, path string) string {
	content, err := os.ReadFile(filepath.Join("..", "..", path))
	must(t, err)
	return string(content)
}

func program(t *testing.T, name string, args ...string) *exec.Cmd {
	must(t, harness.Require("prometheus"))
	return exec.Command(harness.Cache("prometheus", "usr", "bin", name), args...)
}

func groups(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

type prometheus struct {
	t       *testing.T
	address string
}

// startPrometheus runs the shipped configuration, with the cluster's addresses and a faster clock.
func startPrometheus(t *testing.T, c *cluster) prometheus {
	var targets []string
	for _, p := range c.Nodes {
		targets = append(targets, p.Properties["http.listener"])
	}
	dir, address := t.TempDir(), harness.FreeAddress(t)
	config := strings.NewReplacer("15s", "1s", "localhost:9680", strings.Join(targets, `", "`)).Replace(shipped(t, "monitoring/prometheus.yml"))
	must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "alerts.yml"), []byte(shipped(t, "monitoring/alerts.yml")), 0o600))
	cmd := program(t, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+address, "--log.level=warn")
	cmd.Dir, cmd.Stderr = dir, t.Output()
	rig.DieWithParent(cmd)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return prometheus{t, address}
}

// query returns the labels of each series of the answer.
func (p prometheus) query(expression string) (series []map[string]string, err error) {
	resp, err := http.PostForm("http://"+p.address+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil {
		return nil, err
	} else if answer.Error != "" {
		return nil, fmt.Errorf("%s: %s", expression, answer.Error)
	}
	for _, result := range answer.Data.Result {
		series = append(series, result.Metric)
	}
	return series, nil
}

// answers waits until each query has a result.
func (p prometheus) answers(expressions ...string) {
	p.t.Helper()
	for _, expression := range expressions {
		await(p.t, func() error {
			series, err := p.query(expression)
			if err == nil && len(series) == 0 {
				err = errors.New("no result for " + expression)
			}
			return err
		})
	}
}

// alerts waits until exactly these are pending or firing. Those of disks depend on the machine, and are left out.
func (p prometheus) alerts(want string) {
	p.t.Helper()
	await(p.t, func() error {
		series, err := p.query(`count by (alertname) (ALERTS{alertname!~"KlammDiskFilling|KlammSlowSync"})`)
		var names []string
		for _, labels := range series {
			names = append(names, strings.TrimPrefix(labels["alertname"], "Klamm"))
		}
		if slices.Sort(names); err == nil && strings.Join(names, " ") != want {
			err = fmt.Errorf("the alerts are %q, want %q", names, want)
		}
		return err
	})
}

// exercise does something that each metric counts.
func (c *cluster) exercise() {
	t := c.t
	c.create("payments", 3, 3)
	c.keepBusy("billing", "payments")
	_, err := c.admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("greedy")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 50_000}},
	}})
	must(t, err)
	greedy := rig.NewClient(t, c.Addrs(), kgo.ClientID("greedy"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	must(t, greedy.ProduceSync(t.Context(), &kgo.Record{Topic: "payments", Value: make([]byte, 900_000)}).FirstErr())

	conn := rig.Dial(t, c.Node(1).Address)
	rig.ExpectCode(t, conn.Produce(rig.ProduceRequest("none", 0, 1, nil)).ErrorCode, kerr.UnknownTopicOrPartition)
	rig.ExpectCode(t, conn.Fetch(rig.FetchRequest("none", 0)).ErrorCode, kerr.UnknownTopicOrPartition)

	source := startCluster(t, 1)
	source.create("mirrored", 1, 1)
	source.write(&kgo.Record{Topic: "mirrored"})
	c.link(admin.LinkCommand{Verb: admin.LinkCreate, Name: "east", Source: &source.Node(1).Address})
}

func TestPrometheusScrapesACluster(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	p := startPrometheus(t, c)
	c.exercise()
	p.answers(`sum(up) == 3`, `sum(rate(klamm_topic_received_records_total{topic="payments"}[1m])) > 0`)

	// The manual lists exactly the metrics that there are, and the rules name no others.
	_, reference, _ := strings.Cut(shipped(t, "docs/production.md"), "\n### Metrics\n")
	_, jmx, _ := strings.Cut(shipped(t, "docs/moving-from-kafka.md"), "\n## Metrics\n")
	documented := groups("`(klamm_[a-z_]+)`", reference)
	for _, name := range slices.Concat(documented, groups(`(klamm_[a-z_]+)`, shipped(t, "monitoring/alerts.yml"))) {
		p.answers(fmt.Sprintf(`{__name__=~"%s(_count)?"}`, name))
	}
	for _, node := range c.Nodes {
		exported := rig.NewWeb(t, c.url(node.ID)).Get("/metrics").Body
		for _, name := range groups(`# TYPE (klamm_\w+)`, exported) {
			if !slices.Contains(documented, name) {
				t.Errorf("docs/production.md lacks %s", name)
			}
		}
		lint := program(t, "promtool", "check", "metrics")
		lint.Stdin = strings.NewReader(exported)
		if out, err := lint.CombinedOutput(); err != nil {
			t.Errorf("promtool: %v\n%s", err, out)
		}
	}
	queries := groups("(?m)\\| `(.+)` \\|$", jmx)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(shipped(t, "monitoring/dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$job", "klamm", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	if len(queries) < 60 {
		t.Errorf("only %d queries were found", len(queries))
	}
	p.answers(queries...)
	p.alerts("")

	conn := rig.Dial(t, c.Node(1).Address)
	conn.Create(rig.Topic{Name: "alone", Replicas: [][]int32{{3}}})
	conn.Create(rig.Topic{Name: "pair", Replicas: [][]int32{{1, 3}}, Config: map[string]string{"min.insync.replicas": "2"}})
	c.write(&kgo.Record{Topic: "pair", Timestamp: time.Now().Add(-time.Hour)})
	c.commit("stopped", "pair", 0)
	p.alerts("ConsumerGroupBehind")
	c.Node(3).Kill()
	p.alerts("BrokerFenced ConsumerGroupBehind NodeDown OfflinePartitions UnderMinISR UnderReplicated")
	c.Node(2).Kill()
	p.answers(`ALERTS{alertname="KlammNoActiveController"}`)
	c.start(2, 3)
	p.alerts("ConsumerGroupBehind")
}

// TestEveryAlertFires covers the faults that are not staged above, and each rule's wait, on series that are made up.
func TestEveryAlertFires(t *testing.T) {
	t.Parallel()
	rules := shipped(t, "monitoring/alerts.yml")
	unit := "rule_files: [alerts.yml]\ntests:\n- interval: 1m\n  input_series:\n"
	for series, values := range map[string]string{
		"up": "0x40", "klamm_node_ready": "0x40", "klamm_controller_active": "0x40", "klamm_unclean_leader_elections_total": "0+1x40",
		"klamm_log_dir_free_bytes": "9x40", "klamm_log_dir_capacity_bytes": "100x40", `klamm_log_sync_seconds_bucket{le="1"}`: "0x40",
		`klamm_log_sync_seconds_bucket{le="16"}`: "0+1x40", `klamm_log_sync_seconds_bucket{le="+Inf"}`: "0+1x40",
	} {
		name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
		unit += fmt.Sprintf("  - {series: '%s{job=\"klamm\",%s}', values: %s}\n", name, labels, values)
	}
	for _, name := range groups(`expr: (?:\w+ by \([^)]*\) \()?(klamm_\w+)\)? > `, rules) {
		unit += fmt.Sprintf("  - {series: '%s{job=\"klamm\"}', values: 2000x40}\n", name)
	}
	unit += "  promql_expr_test:\n"
	for _, name := range groups(`alert: (\w+)`, rules) {
		unit += fmt.Sprintf("  - {expr: 'count by (alertname) (ALERTS{alertname=%q,alertstate=\"firing\"})', eval_time: 35m, exp_samples: [{labels: '{alertname=%[1]q}', value: 1}]}\n", name)
	}
	// Where the controllers are nodes of their own and all are down, no series tells of them.
	unit += `- interval: 1m
  input_series: [{series: 'klamm_node_ready{job="klamm"}', values: 1x10}]
  promql_expr_test: [{expr: 'count by (alertname) (ALERTS)', eval_time: 5m, exp_samples: [{labels: '{alertname="KlammNoActiveController"}', value: 1}]}]
`
	cmd := program(t, "promtool", "test", "rules", "unit.yml")
	cmd.Dir = t.TempDir()
	must(t, os.WriteFile(filepath.Join(cmd.Dir, "alerts.yml"), []byte(rules), 0o600))
	must(t, os.WriteFile(filepath.Join(cmd.Dir, "unit.yml"), []byte(unit), 0o600))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
