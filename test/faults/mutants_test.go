//go:build linux

package faults

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/faults/history"
)

var runMutants = flag.Bool("mutants", false, "build Klamm with each rule broken, and run it until that is caught")

// mutant is Klamm with one rule broken, by a change to its source that only the compiler sees.
type mutant struct {
	name           string
	file, old, new string
	// aim names the faults that bring it out.
	aim  []string
	want history.Kind
}

var mutants = []mutant{
	{
		"acknowledge before replication", "internal/api/produce.go",
		"req.acks == replica.AcksAll && !produced.Committed", "false",
		[]string{"partition and kill"}, history.LostWrite,
	},
	{
		"truncate to the high watermark", "internal/replica/partition.go",
		"p.leaderEpoch = described.LeaderEpoch\n", "p.leaderEpoch = described.LeaderEpoch\n_ = p.log.Truncate(p.log.HighWatermark())\n",
		[]string{"kill", "kill all"}, history.LostWrite,
	},
	{
		"never truncate", "internal/isr/divergence.go",
		"end.Epoch < lastEpoch || end.EndOffset < offset", "false",
		[]string{"partition and kill"}, history.ReplicaDivergence,
	},
	{
		"skip the sequence check", "internal/commitlog/append.go",
		"if b.ProducerID() >= 0 {\n\t\tp := l.liveProducer(b.ProducerID(), nowMs)", "if b.IsTransactional() {\n\t\tp := l.liveProducer(b.ProducerID(), nowMs)",
		[]string{"lost replies"}, history.Duplicate,
	},
	{
		"leave out the aborted list", "internal/replica/read.go",
		"e.partition.log.Aborted(e.asked.FetchOffset, e.records.NextOffset())", "e.partition.log.Aborted(0, 0)",
		[]string{"delay"}, history.AbortedRead,
	},
	{
		"serve past the last stable offset", "internal/replica/offsets.go",
		"return p.log.LastStableOffset()", "return p.log.HighWatermark()",
		[]string{"delay"}, history.PrecommittedRead,
	},
	{
		"give up on markers", "internal/api/transactions_markers.go",
		"pause := minMarkerPause; len(run.left) > 0;", "pause := minMarkerPause; false;",
		[]string{"kill", "pause"}, history.TornTransaction,
	},
	{
		"do not fence a producer", "internal/txn/producer.go",
		"m.fence(s, e, req.Producer)\n\t\t\t\tm.Init(s, req, reply)", "reply.Send(s, Result{Producer: e.producer})",
		[]string{"delay"}, history.Zombie,
	},
	{
		"accept a fenced commit", "internal/group/offsets.go",
		"err := g.admitCommit(s, req); err != nil", "err := g.admitCommit(s, req); err != nil && req.Producer != nil",
		[]string{"client cut off"}, history.Zombie,
	},
	{
		"hand over a partition before it is revoked", "internal/group/consumer_reconcile.go",
		"return c.owners[p] == nil || c.owners[p] == m", "return true",
		[]string{"delay"}, history.DoubleOwnership,
	},
	{
		"drop a tombstone while a replica is away", "internal/upkeep/cleaning.go",
		"least = min(least, peers.cleaned(id, p.ID(), wanted))", "_ = peers.cleaned(id, p.ID(), wanted)",
		[]string{"kill"}, history.CompactionError,
	},
	{
		"let aborted records erase keys", "internal/commitlog/clean.go",
		"b.IsControl() || c.isAborted(b)", "b.IsControl()",
		[]string{"delay"}, history.CompactionError,
	},
	{
		"drop a marker before its records", "internal/commitlog/sieve.go",
		"case r.hasRecords || s.landmarks[b.BaseOffset()]", "case r.hasRecords:\nreturn nil, nil\ncase s.landmarks[b.BaseOffset()]",
		[]string{"wiped disk"}, history.CompactionError,
	},
	{
		"switch over without the last records", "internal/link/switchover.go",
		"err = r.catchUp(trying, settleWait, ends, isSame)", "_ = ends",
		[]string{"switchover and delay"}, history.LostWrite,
	},
}

// source returns the mutant's file, and its changed content.
func (m mutant) source() (path, changed string, err error) {
	root, err := rig.SourceDir()
	path = filepath.Join(root, m.file)
	content, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		return "", "", err
	}
	if n := strings.Count(string(content), m.old); n != 1 {
		return "", "", fmt.Errorf("%s has %q %d times; say anew how to %s", m.file, m.old, n, m.name)
	}
	return path, strings.Replace(string(content), m.old, m.new, 1), nil
}

func (m mutant) build(dir string) (string, error) {
	path, changed, err := m.source()
	if err != nil {
		return "", err
	}
	replacement, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	listing, err := json.Marshal(map[string]any{"Replace": map[string]string{path: replacement}})
	if err := errors.Join(err, os.WriteFile(replacement, []byte(changed), 0o600), os.WriteFile(overlay, listing, 0o600)); err != nil {
		return "", err
	}
	return rig.BuildKlamm(dir, "-overlay", overlay)
}

func TestEachMutantStillFitsTheSource(t *testing.T) {
	for _, m := range mutants {
		if _, _, err := m.source(); err != nil {
			t.Error(err)
		}
		if _, err := chooseFaults(m.aim); err != nil {
			t.Error(err)
		}
	}
}

func TestEachAlarmStillFitsTheSource(t *testing.T) {
	names, _ := filepath.Glob("../../internal/*/*.go")
	for _, words := range wordsOfLoss {
		if !slices.ContainsFunc(names, func(name string) bool {
			source, _ := os.ReadFile(name)
			return !strings.HasSuffix(name, "_test.go") && strings.Contains(string(source), words)
		}) {
			t.Errorf("no node logs %q", words)
		}
	}
}

func TestEachMutantIsCaught(t *testing.T) {
	if !*runMutants {
		t.Skip("it takes -mutants")
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			binary, err := m.build(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			p := plan{binary: binary, faults: 4, patience: 10 * time.Second}
			p.kinds, _ = chooseFaults(m.aim)
			p.isPair = p.kinds[0].traits&needsPair != 0
			for p.seed = *firstSeed; p.seed < *firstSeed+30; p.seed++ {
				result, err := p.play()
				if err = errors.Join(err, os.RemoveAll(result.dir)); err != nil {
					t.Fatal(err)
				}
				if i := slices.IndexFunc(result.anomalies, func(a history.Anomaly) bool { return a.Kind == m.want }); i >= 0 {
					t.Logf("caught by seed %d: %v", p.seed, result.anomalies[i])
					return
				}
				t.Logf("seed %d finds %q", p.seed, result.anomalies[:min(len(result.anomalies), 2)])
			}
			t.Errorf("no %s was found", m.want)
		})
	}
}
