package history

import (
	"cmp"
	"fmt"
	"slices"
)

// Kind is a class of anomaly.
type Kind string

const (
	LostWrite          Kind = "lost write"          // acknowledged and gone, though a later offset is there
	Unseen             Kind = "unseen write"        // acknowledged, and past the end
	Duplicate          Kind = "duplicate"           // one record at several offsets, or made twice from one source
	InconsistentOffset Kind = "inconsistent offset" // several records at one offset
	AbortedRead        Kind = "aborted read"        // a failed write is read
	PrecommittedRead   Kind = "precommitted read"   // a write is read before its transaction ends
	CircularFlow       Kind = "circular flow"       // transactions read each other's writes
	PollSkip           Kind = "poll skip"           // a consumer or a group jumps over a record
	NonmonotonicPoll   Kind = "nonmonotonic poll"   // a consumer goes back
	NonmonotonicSend   Kind = "nonmonotonic send"   // a producer's records land out of order
	TornTransaction    Kind = "torn transaction"    // only some of its writes and offsets take effect
	Phantom            Kind = "phantom"             // bytes that nobody sent there
	Zombie             Kind = "zombie"              // a fenced producer or member succeeds
	Regression         Kind = "regression"          // a committed or latest offset goes back
	DoubleOwnership    Kind = "double ownership"    // two current members hold one partition
	CompactionError    Kind = "compaction error"    // a key's latest value vanishes, or a deleted key returns
	ReplicaDivergence  Kind = "replica divergence"  // committed contents depend on the replica
	Stall              Kind = "stall"               // no progress in a cluster that should serve
	Alarm              Kind = "alarm"               // a node or a client reports a crash or a loss
)

// Anomaly is one thing that must not have happened.
type Anomaly struct {
	Kind   Kind
	Detail string
}

func (a Anomaly) String() string { return string(a.Kind) + ": " + a.Detail }

func (l Log) String() string { return fmt.Sprintf("%s-%d", l.Topic, l.Partition) }

// Check returns the anomalies of a history, by kind. Gaps between offsets, interleaved transactions and new positions
// after a rebalance are legal. A log without a Copy is judged by what was seen of it on the way.
func Check(h *History) []Anomaly {
	c := newChecker(h)
	for _, check := range []func(){
		c.checkPlaces, c.checkOrigins, c.checkKept, c.checkSendOrder, c.checkCopies, c.checkCompaction,
		c.checkRuns, c.checkGroupsMissNothing, c.checkWholeness, c.checkExactlyOnce, c.checkIsolation, c.checkFlow,
		c.checkReadings, c.checkTenures, c.checkReports,
	} {
		check()
	}
	slices.SortFunc(c.found, func(a, b Anomaly) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Detail, b.Detail)) })
	return slices.Compact(c.found)
}

// sighting is a record in a log.
type sighting struct {
	log Log
	Record
}

type checker struct {
	*History
	found []Anomaly

	sends map[string]Send
	txns  map[string]Txn
	// reads is everything that was polled or is in a copy.
	reads []sighting
	// final is each log's first copy, and isKept the IDs in those.
	final  map[Log][]Record
	isKept map[string]bool
	// shown holds, for each transaction, one of its records that was read.
	shown map[string]string
}

func newChecker(h *History) *checker {
	c := &checker{History: h, sends: map[string]Send{}, txns: map[string]Txn{}, final: map[Log][]Record{}, isKept: map[string]bool{}, shown: map[string]string{}}
	for _, s := range h.Sends {
		c.sends[s.ID] = s
	}
	for _, t := range h.Txns {
		c.txns[t.ID] = t
	}
	for _, p := range h.Polls {
		c.reads = append(c.reads, sighting{p.Log, p.Record})
	}
	for _, held := range h.Copies {
		_, hasFirst := c.final[held.Log]
		if !hasFirst {
			c.final[held.Log] = held.Records
		}
		for _, r := range held.Records {
			c.reads = append(c.reads, sighting{held.Log, r})
			c.isKept[r.ID] = c.isKept[r.ID] || !hasFirst
		}
	}
	for _, r := range c.reads {
		if txn := c.sends[r.ID].Txn; txn != "" {
			c.shown[txn] = r.ID
		}
	}
	return c
}

func (c *checker) report(kind Kind, format string, args ...any) {
	c.found = append(c.found, Anomaly{kind, fmt.Sprintf(format, args...)})
}

// effect says whether a send is to be read, by what its producer was told. A transaction of unknown outcome counts
// as committed once any of it has been read.
func (c *checker) effect(s Send) Outcome {
	ending := c.txns[s.Txn].Outcome
	switch {
	case s.Outcome == Failed || ending == Failed:
		return Failed
	case s.Txn == "" || ending == Done || c.shown[s.Txn] != "":
		return s.Outcome
	}
	return Unknown
}

func (c *checker) checkReports() {
	for _, t := range c.Trespasses {
		if t.Outcome == Done {
			c.report(Zombie, "%s succeeded at %v", t.What, t.At)
		}
	}
	for _, what := range c.Stalls {
		c.report(Stall, "%s", what)
	}
	for _, what := range c.Alarms {
		c.report(Alarm, "%s", what)
	}
}

func groupBy[T any, K comparable](all []T, key func(T) K) map[K][]T {
	groups := map[K][]T{}
	for _, each := range all {
		groups[key(each)] = append(groups[key(each)], each)
	}
	return groups
}
