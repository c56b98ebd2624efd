package history

import "slices"

// checkPlaces holds acknowledgements and reads against each other: a record has one offset, and an offset one record.
func (c *checker) checkPlaces() {
	type place struct {
		log    Log
		offset int64
	}
	all := slices.Clone(c.reads)
	for _, s := range c.Sends {
		if s.Outcome == Done {
			all = append(all, sighting{s.Log, s.Record})
		}
	}
	offsets, ids := map[string]int64{}, map[place]string{}
	for _, s := range all {
		if offset, ok := offsets[s.ID]; !ok {
			offsets[s.ID] = s.Offset
		} else if offset != s.Offset {
			c.report(Duplicate, "%s is at offsets %d and %d of %v", s.ID, offset, s.Offset, s.log)
		}
		if id, ok := ids[place{s.log, s.Offset}]; !ok {
			ids[place{s.log, s.Offset}] = s.ID
		} else if id != s.ID {
			c.report(InconsistentOffset, "offset %d of %v holds %s and %s", s.Offset, s.log, id, s.ID)
		}
	}
}

// checkOrigins finds the write of each record that was read.
func (c *checker) checkOrigins() {
	for _, r := range c.reads {
		if s, ok := c.sends[r.ID]; !ok || s.Log != r.log || s.Key != r.Key || s.Tombstone != r.Tombstone {
			c.report(Phantom, "nobody sent %#v to %v", r.Record, r.log)
		} else if c.effect(s) == Failed {
			c.report(AbortedRead, "%s was read at offset %d of %v", r.ID, r.Offset, r.log)
		}
	}
}

// checkKept looks in the end for all that was acknowledged or read, but for what may have been compacted.
func (c *checker) checkKept() {
	owed := map[string]sighting{}
	for _, p := range c.Polls {
		if s, ok := c.sends[p.ID]; ok && c.effect(s) != Failed {
			owed[p.ID] = sighting{p.Log, p.Record}
		}
	}
	for _, s := range c.Sends {
		if s.Outcome == Done && (s.Txn == "" || c.txns[s.Txn].Outcome == Done) {
			owed[s.ID] = sighting{s.Log, s.Record}
		}
	}
	for id, r := range owed {
		switch final, ok := c.final[r.log]; {
		case !ok || r.Key != "" || c.isKept[id]:
		case len(final) > 0 && final[len(final)-1].Offset >= r.Offset:
			c.report(LostWrite, "%s is gone from offset %d of %v", id, r.Offset, r.log)
		default:
			c.report(Unseen, "%v ends before %s at offset %d", r.log, id, r.Offset)
		}
	}
}

func (c *checker) checkSendOrder() {
	type stream struct {
		producer string
		log      Log
	}
	latest := map[stream]Send{}
	for _, s := range c.Sends {
		if s.Outcome != Done {
			continue
		}
		if before, ok := latest[stream{s.Producer, s.Log}]; ok && before.Offset >= s.Offset {
			c.report(NonmonotonicSend, "%s sent %s to offset %d of %v, and then %s to %d", s.Producer, before.ID, before.Offset, s.Log, s.ID, s.Offset)
		}
		latest[stream{s.Producer, s.Log}] = s
	}
}

// checkCopies compares each replica with its leader.
func (c *checker) checkCopies() {
	for _, held := range c.Copies {
		own, first := settled(held.Records), settled(c.final[held.Log])
		i := 0
		for i < len(own) && i < len(first) && own[i] == first[i] {
			i++
		}
		if i < max(len(own), len(first)) {
			c.report(ReplicaDivergence, "replica %d of %v has %v where the leader has %v", held.Replica, held.Log, own[i:min(i+1, len(own))], first[i:min(i+1, len(first))])
		}
	}
}

// settled returns the records that no compaction may remove.
func settled(records []Record) []Record {
	latest := latestByKey(records)
	return slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return r.Key != "" && (r.Tombstone || latest[r.Key] != r) })
}

func latestByKey(records []Record) map[string]Record {
	latest := map[string]Record{}
	for _, r := range records {
		latest[r.Key] = r
	}
	return latest
}

// checkCompaction wants each key, on each replica, as its last certain write left it, or as an uncertain one may have.
func (c *checker) checkCompaction() {
	byLog := groupBy(c.Sends, func(s Send) Log { return s.Log })
	for _, held := range c.Copies {
		latest := latestByKey(held.Records)
		for key, sends := range groupBy(byLog[held.Log], func(s Send) string { return s.Key }) {
			want, mayBeGone := Record{Tombstone: true, Offset: -1}, false
			for _, s := range sends {
				if effect := c.effect(s); effect == Done && s.Offset > want.Offset {
					want = s.Record
				} else if effect == Unknown && s.Tombstone {
					mayBeGone = true
				}
			}
			switch got, ok := latest[key]; {
			case key == "":
			case !ok && !want.Tombstone && !mayBeGone:
				c.report(CompactionError, "replica %d of %v has lost the key %s, set by %s at offset %d", held.Replica, held.Log, key, want.ID, want.Offset)
			case ok && got.Offset < want.Offset && (!got.Tombstone || !want.Tombstone):
				c.report(CompactionError, "replica %d of %v ends the key %s with %+v, not %+v", held.Replica, held.Log, key, got, want)
			}
		}
	}
}
