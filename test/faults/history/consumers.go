package history

import (
	"cmp"
	"slices"
)

// reader is a run or a group, in one log.
type reader struct {
	name string
	log  Log
}

// checkRuns wants each consumer to go from one record to the very next.
func (c *checker) checkRuns() {
	for run, polls := range groupBy(c.Polls, func(p Poll) reader { return reader{p.Run, p.Log} }) {
		final := c.final[run.log]
		for i := 1; i < len(polls); i++ {
			from, to := polls[i-1].Offset, polls[i].Offset
			next, _ := slices.BinarySearchFunc(final, from+1, func(r Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
			if to <= from {
				c.report(NonmonotonicPoll, "%s went from offset %d of %v to %d", run.name, from, run.log, to)
			} else if next < len(final) && final[next].Offset < to {
				c.report(PollSkip, "%s went from offset %d of %v to %d, past %s", run.name, from, run.log, to, final[next].ID)
			}
		}
	}
}

// checkGroupsMissNothing wants no record to fall between one member and the next.
func (c *checker) checkGroupsMissNothing() {
	for group, polls := range groupBy(c.Polls, func(p Poll) reader { return reader{p.Group, p.Log} }) {
		isRead, last := map[int64]bool{}, int64(-1)
		for _, p := range polls {
			isRead[p.Offset], last = true, max(last, p.Offset)
		}
		for _, r := range c.final[group.log] {
			if group.name != "" && r.Offset < last && !isRead[r.Offset] {
				c.report(PollSkip, "no member of %s read %s at offset %d of %v", group.name, r.ID, r.Offset, group.log)
			}
		}
	}
}

// checkReadings lets a number fall only to that of a write which may have been on its way.
func (c *checker) checkReadings() {
	for series, readings := range groupBy(c.Readings, func(r Reading) string { return r.Series }) {
		known, mayLand := int64(-1), map[int64]bool{}
		for _, r := range readings {
			switch {
			case r.Outcome == Unknown && r.IsWrite:
				mayLand[r.Value] = true
			case r.Outcome != Done:
			case !r.IsWrite && r.Value < known && !mayLand[r.Value]:
				c.report(Regression, "%s went from %d to %d at %v", series, known, r.Value, r.At)
				fallthrough
			default:
				known = r.Value
				delete(mayLand, r.Value)
			}
		}
	}
}

func (c *checker) checkTenures() {
	for held, tenures := range groupBy(c.Tenures, func(t Tenure) reader { return reader{t.Group, t.Log} }) {
		slices.SortFunc(tenures, func(a, b Tenure) int { return cmp.Compare(a.From, b.From) })
		longest := tenures[0]
		for _, t := range tenures[1:] {
			if t.From < longest.To && t.Member != longest.Member {
				c.report(DoubleOwnership, "%s and %s of %s both held %v at %v", longest.Member, t.Member, held.name, held.log, t.From)
			}
			if t.To > longest.To {
				longest = t
			}
		}
	}
}
