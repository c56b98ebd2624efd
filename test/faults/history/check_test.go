package history

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

var logA, logB = Log{"a", 0}, Log{"b", 0}

// record reads "id@offset", "key=id@offset", or "key!id@offset" for a tombstone.
func record(text string) Record {
	rest, at, _ := strings.Cut(text, "@")
	offset, _ := strconv.ParseInt(at, 10, 64)
	if i := strings.IndexAny(rest, "=!"); i >= 0 {
		return Record{ID: rest[i+1:], Key: rest[:i], Tombstone: rest[i] == '!', Offset: offset}
	}
	return Record{ID: rest, Offset: offset}
}

// story writes a history in which each step takes one unit of time.
type story struct {
	History
	now Time
}

func tell() *story { return &story{} }

func (s *story) tick() Time { s.now++; return s.now }

func (s *story) sendIn(txn string, log Log, outcome Outcome, records string) *story {
	for text := range strings.FieldsSeq(records) {
		text, source, _ := strings.Cut(text, "<")
		s.Sends = append(s.Sends, Send{Producer: "p" + txn, Txn: txn, Log: log, Record: record(text), Source: source, Outcome: outcome, At: s.tick()})
	}
	return s
}

func (s *story) send(outcome Outcome, records string) *story {
	return s.sendIn("", logA, outcome, records)
}

func (s *story) end(txn string, outcome Outcome) *story {
	s.Txns = append(s.Txns, Txn{txn, outcome, s.tick()})
	return s
}

func (s *story) pollAs(as Poll, records string) *story {
	for text := range strings.FieldsSeq(records) {
		as.Log, as.Record, as.At = logA, record(text), s.tick()
		s.Polls = append(s.Polls, as)
	}
	return s
}

func (s *story) poll(records string) *story { return s.pollAs(Poll{Run: "c"}, records) }

func (s *story) holds(log Log, records string) *story {
	held := Copy{Log: log, Replica: int32(len(s.Copies))}
	for text := range strings.FieldsSeq(records) {
		held.Records = append(held.Records, record(text))
	}
	s.Copies = append(s.Copies, held)
	return s
}

func (s *story) with(change func(*History)) *story { change(&s.History); return s }

func (s *story) at(offset int64) *story {
	return s.with(func(h *History) { h.Positions = []Position{{logA, offset}} })
}

func (s *story) number(isWrite bool, outcome Outcome, values ...int64) *story {
	for _, value := range values {
		s.Readings = append(s.Readings, Reading{"n", value, isWrite, outcome, s.tick()})
	}
	return s
}

func (s *story) reads(values ...int64) *story { return s.number(false, Done, values...) }

func (s *story) writes(outcome Outcome, value int64) *story { return s.number(true, outcome, value) }

func (s *story) owns(group, member string, from, to Time) *story {
	s.Tenures = append(s.Tenures, Tenure{group, member, logA, from, to})
	return s
}

func (s *story) trespasses(outcome Outcome) *story {
	s.Trespasses = append(s.Trespasses, Trespass{"a commit", outcome, s.tick()})
	return s
}

func three() *story { return tell().send(Done, "x@0 y@1 z@2").holds(logA, "x@0 y@1 z@2") }

func TestEachAnomalyIsFoundAndNothingElse(t *testing.T) {
	for name, test := range map[string]struct {
		story *story
		want  []Kind
	}{
		"a hole":                   {tell().send(Done, "x@0 y@1").holds(logA, "y@1"), []Kind{LostWrite}},
		"read, and then gone":      {tell().send(Unknown, "x").send(Done, "y@1").poll("x@0").holds(logA, "y@1"), []Kind{LostWrite}},
		"a short log":              {tell().send(Done, "x@0 y@1").holds(logA, "x@0"), []Kind{Unseen}},
		"an empty log":             {tell().send(Done, "x@0").holds(logA, ""), []Kind{Unseen}},
		"a committed write gone":   {tell().sendIn("t", logA, Done, "x@0").end("t", Done).holds(logA, ""), []Kind{Unseen}},
		"stored twice":             {tell().send(Done, "x@1").holds(logA, "x@0 x@1"), []Kind{Duplicate}},
		"an offset used again":     {tell().send(Unknown, "x y").poll("x@0").pollAs(Poll{Run: "d"}, "y@0"), []Kind{InconsistentOffset}},
		"a failed write is read":   {tell().send(Failed, "x").holds(logA, "x@0"), []Kind{AbortedRead}},
		"an aborted write is read": {tell().sendIn("t", logA, Done, "x@0").end("t", Failed).poll("x@0"), []Kind{AbortedRead}},
		"its own write":            {tell().sendIn("t", logA, Done, "x@0").pollAs(Poll{Txn: "t"}, "x@0").end("t", Done), []Kind{PrecommittedRead}},
		"each other's writes": {
			tell().sendIn("t", logA, Done, "x@0").sendIn("u", logA, Done, "y@1").
				pollAs(Poll{Run: "t", Txn: "t"}, "y@1").pollAs(Poll{Run: "u", Txn: "u"}, "x@0").end("t", Done).end("u", Done),
			[]Kind{CircularFlow, PrecommittedRead},
		},
		"a consumer jumps":    {three().poll("x@0 z@2"), []Kind{PollSkip}},
		"a group jumps":       {three().pollAs(Poll{Run: "c", Group: "g"}, "x@0").pollAs(Poll{Run: "d", Group: "g"}, "z@2"), []Kind{PollSkip}},
		"a consumer repeats":  {three().poll("x@0 y@1 y@1"), []Kind{NonmonotonicPoll}},
		"sends swap":          {tell().send(Done, "x@1 y@0"), []Kind{NonmonotonicSend}},
		"half a transaction":  {tell().sendIn("t", logA, Done, "x@0").sendIn("t", logB, Done, "y@0").end("t", Unknown).holds(logA, "x@0").holds(logB, ""), []Kind{TornTransaction}},
		"offsets alone":       {three().holds(logB, "").at(1), []Kind{TornTransaction}},
		"writes alone":        {three().sendIn("", logB, Done, "X@0<x").holds(logB, "X@0").at(0), []Kind{TornTransaction}},
		"transformed twice":   {three().sendIn("", logB, Done, "X@0<x Y@1<x").holds(logB, "X@0 Y@1").at(1), []Kind{Duplicate}},
		"never sent":          {tell().holds(logA, "x@0"), []Kind{Phantom}},
		"sent elsewhere":      {tell().send(Unknown, "x").holds(logB, "x@0"), []Kind{Phantom}},
		"another key":         {tell().send(Unknown, "k=x").holds(logA, "j=x@0"), []Kind{Phantom}},
		"a fenced commit":     {tell().trespasses(Done), []Kind{Zombie}},
		"an offset falls":     {tell().reads(3, 5, 4), []Kind{Regression}},
		"a commit is undone":  {tell().writes(Done, 1).writes(Done, 2).reads(1), []Kind{Regression}},
		"it lands twice":      {tell().writes(Unknown, 1).reads(1).writes(Done, 2).reads(1), []Kind{Regression}},
		"two owners":          {tell().owns("g", "m", 1, 9).owns("g", "m", 2, 3).owns("g", "n", 5, 6), []Kind{DoubleOwnership}},
		"a key vanishes":      {tell().send(Done, "k=x@0").holds(logA, ""), []Kind{CompactionError}},
		"an older value wins": {tell().send(Done, "k=x@0 k=y@1").holds(logA, "k=x@0"), []Kind{CompactionError}},
		"an abort erases":     {tell().send(Done, "k=x@0").sendIn("t", logA, Done, "k!y@1").end("t", Failed).holds(logA, ""), []Kind{CompactionError}},
		"a key returns":       {tell().send(Done, "k=x@0 k!y@1").holds(logA, "").holds(logA, "k=x@0"), []Kind{CompactionError, ReplicaDivergence}},
		"a follower has more": {tell().send(Unknown, "x").holds(logA, "").holds(logA, "x@0"), []Kind{ReplicaDivergence}},
		"a follower has less": {three().holds(logA, "x@0 z@2"), []Kind{ReplicaDivergence}},
		"stuck":               {tell().with(func(h *History) { h.Stalls = []string{"a group"} }), []Kind{Stall}},
		"a crash":             {tell().with(func(h *History) { h.Alarms = []string{"a panic"} }), []Kind{Alarm}},

		"legal: gaps":             {tell().send(Done, "x@0 y@7").poll("x@0 y@7").holds(logA, "x@0 y@7"), nil},
		"legal: unknown outcomes": {tell().send(Unknown, "x y").send(Done, "z@0").holds(logA, "z@0 x@1"), nil},
		"legal: a deleted topic":  {tell().send(Done, "x@0"), nil},
		"legal: interleaved transactions": {
			tell().sendIn("t", logA, Done, "x@0").sendIn("u", logA, Done, "y@1").sendIn("t", logA, Done, "z@2").
				end("t", Done).end("u", Done).poll("x@0 y@1 z@2").holds(logA, "x@0 y@1 z@2"), nil,
		},
		"legal: a cycle through the order of writes": {
			tell().sendIn("t", logB, Done, "x@0").sendIn("u", logB, Done, "y@1").sendIn("u", logA, Done, "z@0").end("u", Done).
				pollAs(Poll{Txn: "t"}, "z@0").end("t", Done), nil,
		},
		"legal: an aborted write is passed": {tell().send(Done, "x@0").sendIn("t", logA, Done, "y@1").end("t", Failed).send(Done, "z@3").poll("x@0 z@3").holds(logA, "x@0 z@3"), nil},
		"legal: a commit never lands":       {tell().sendIn("t", logA, Done, "x@0 y@1").end("t", Unknown).holds(logA, ""), nil},
		"legal: a rebalance rewinds":        {three().pollAs(Poll{Run: "c", Group: "g"}, "x@0 y@1").pollAs(Poll{Run: "d", Group: "g"}, "x@0 y@1 z@2"), nil},
		"legal: exactly once":               {three().sendIn("t", logB, Done, "X@0<x").end("t", Failed).sendIn("u", logB, Done, "Y@2<x").end("u", Done).holds(logB, "Y@2").at(1), nil},
		"legal: a late commit":              {tell().writes(Unknown, 1).writes(Done, 2).reads(2, 1), nil},
		"legal: a refused zombie":           {tell().trespasses(Failed).trespasses(Unknown), nil},
		"legal: owners in turn":             {tell().owns("g", "m", 1, 3).owns("g", "n", 3, 6).owns("h", "o", 2, 5), nil},
		"legal: compaction at each stage":   {tell().send(Done, "k=x@0 k!y@1 j=z@2").holds(logA, "k=x@0 k!y@1 j=z@2").holds(logA, "k!y@1 j=z@2").holds(logA, "j=z@2"), nil},
		"legal: an unknown deletion":        {tell().send(Done, "k=x@0").send(Unknown, "k!y").holds(logA, ""), nil},
	} {
		found := Check(&test.story.History)
		var kinds []Kind
		for _, anomaly := range found {
			kinds = append(kinds, anomaly.Kind)
		}
		if !slices.Equal(slices.Compact(kinds), test.want) {
			t.Errorf("%s: found %q, want %q", name, found, test.want)
		}
	}
}
