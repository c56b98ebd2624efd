//go:build linux

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/test/faults/history"
)

// plan is all that decides a round, but for the timing of its processes.
type plan struct {
	binary string
	seed   uint64
	faults int
	isPair bool
	// mayLoseRecords leaves only what a failover promises: that all goes on, and that both sites agree in the end.
	mayLoseRecords bool
	kinds          []fault
	// patience is how long a cluster may be stuck before that is a stall.
	patience time.Duration
}

// tally counts by name.
type tally map[string]int

func (t tally) add(other tally) {
	for name, n := range other {
		t[name] += n
	}
}

func (t tally) sum() (sum int) {
	for _, n := range t {
		sum += n
	}
	return sum
}

func (t tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprint(name, " ", t[name]))
	}
	return fmt.Sprintf("%d (%s)", t.sum(), strings.Join(parts, ", "))
}

// result is what came of a round. Its dir is gone unless there are anomalies.
type result struct {
	dir        string
	made, done tally
	anomalies  []history.Anomaly
	slowest    wait
}

// wait is how long something took that could have stalled.
type wait struct {
	what string
	took time.Duration
}

// round is a fresh cluster, or a pair, with all workloads and some faults.
type round struct {
	plan
	dir     string
	began   time.Time
	pace    pace
	network *network
	sites   []*site
	// ctx ends early when the round has stalled.
	ctx    context.Context
	giveUp context.CancelFunc
	*workloads

	mu      sync.Mutex
	history history.History
	journal strings.Builder
	made    tally
	done    tally
	slowest wait
}

// play returns an error if the harness itself has failed.
func (p plan) play() (*result, error) {
	dir, err := os.MkdirTemp("", fmt.Sprintf("klamm-faults-seed-%d-", p.seed))
	if err != nil {
		return &result{}, err
	}
	r := &round{plan: p, dir: dir, began: time.Now(), network: newNetwork(), made: tally{}, done: tally{}}
	r.ctx, r.giveUp = context.WithCancel(context.Background())
	defer r.giveUp()
	go r.pace.follow(r.ctx)
	err = r.run()
	for _, s := range r.sites {
		r.readAlarms(s)
		s.close()
	}
	r.network.close()
	outcome := &result{dir: dir, made: r.made, done: r.done, slowest: r.slowest, anomalies: history.Check(&r.history)}
	if p.mayLoseRecords {
		outcome.anomalies = slices.DeleteFunc(outcome.anomalies, func(a history.Anomaly) bool {
			return !slices.Contains([]history.Kind{history.ReplicaDivergence, history.Phantom, history.Stall, history.Alarm}, a.Kind)
		})
	}
	if err == nil && len(outcome.anomalies) == 0 && !*keep {
		return outcome, os.RemoveAll(dir)
	}
	return outcome, errors.Join(err, r.saveEvidence(outcome.anomalies))
}

func (r *round) run() error {
	sizes := []int{voters + 1}
	if r.isPair {
		sizes = []int{voters, voters}
	}
	for i, size := range sizes {
		s, err := newSite(r.binary, filepath.Join(r.dir, fmt.Sprint("site-", i+1)), r.network, 10*i, size)
		if err != nil {
			return err
		}
		r.sites = append(r.sites, s)
	}
	if r.isPair && !r.await("creating the link", r.createLink) || !r.awaitWhole() || !r.createTopics() {
		return nil
	}
	r.startWorkloads()
	if r.awaitProgress() && (!r.isPair || r.await("copying the topics", r.rehearse)) {
		r.makeFaults(rand.New(rand.NewPCG(r.seed, 0)))
	}
	_ = r.awaitWhole() && r.awaitProgress()
	r.stopWorkloads()
	r.readEverything()
	return nil
}

func (r *round) createLink() error {
	if err := errors.Join(r.sites[0].checkWhole(r.ctx), r.sites[1].checkWhole(r.ctx)); err != nil || r.sites[1].last.Load().StandbyLink() != nil {
		return err
	}
	_, err := r.sites[1].nodes[0].link(r.ctx, admin.LinkCommand{Verb: admin.LinkCreate, Standby: true, Source: new(strings.Join(r.sites[0].gates(), ","))})
	return err
}

func (r *round) rehearse() error {
	_, err := r.sites[1].nodes[0].link(r.ctx, admin.LinkCommand{Verb: admin.LinkSwitchover, DryRun: true})
	return err
}

func (r *round) now() history.Time { return time.Since(r.began) }

func (r *round) nodes() (all []*node) {
	for _, s := range r.sites {
		all = append(all, s.nodes...)
	}
	return all
}

// record changes the history.
func (r *round) record(change func(h *history.History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.history)
}

// note adds a line to the journal, with the time both as the nodes' logs and as the history have it.
func (r *round) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(&r.journal, "%s %7.3f %s\n", time.Now().Format("15:04:05.000"), r.now().Seconds(), fmt.Sprintf(format, args...))
}

func (r *round) alarm(format string, args ...any) {
	r.note("alarm: "+format, args...)
	r.record(func(h *history.History) { h.Alarms = append(h.Alarms, fmt.Sprintf(format, args...)) })
}

// alarmOfLoss is for a node or a client that has found records gone.
func (r *round) alarmOfLoss(format string, args ...any) {
	if !r.mayLoseRecords {
		r.alarm(format, args...)
	}
}

// count notes an operation that a workload has done.
func (r *round) count(workload string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.done[workload]++
}

// wordsOfLoss are in what a node logs when it knows of one.
var wordsOfLoss = []string{"dropping committed records", "acknowledged records may be lost"}

// readAlarms looks for what no node logs unless records are lost, or it has a bug.
func (r *round) readAlarms(s *site) {
	for _, n := range s.nodes {
		for line := range strings.Lines(n.Output()) {
			if slices.ContainsFunc(wordsOfLoss, func(words string) bool { return strings.Contains(line, words) }) {
				r.alarmOfLoss("%v logs: %s", n, strings.TrimSpace(line))
			} else if strings.HasPrefix(line, "panic:") || strings.HasPrefix(line, "fatal error:") || strings.Contains(line, "DATA RACE") {
				r.alarm("%v prints: %s", n, strings.TrimSpace(line))
			}
		}
	}
}

func (r *round) saveEvidence(anomalies []history.Anomaly) error {
	var found strings.Builder
	for _, anomaly := range anomalies {
		fmt.Fprintln(&found, anomaly)
	}
	recorded, err := json.MarshalIndent(r.history, "", "")
	for name, content := range map[string]string{"anomalies.txt": found.String(), "journal.txt": r.journal.String(), "history.json": string(recorded)} {
		err = errors.Join(err, os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600))
	}
	return err
}
