package history

// checkWholeness wants all of a transaction of which anything was read.
func (c *checker) checkWholeness() {
	for _, s := range c.Sends {
		_, hasCopy := c.final[s.Log]
		if shown := c.shown[s.Txn]; shown != "" && hasCopy && s.Key == "" && s.Outcome == Done && !c.isKept[s.ID] {
			c.report(TornTransaction, "%s of %s was read, but %v lacks %s", shown, s.Txn, s.Log, s.ID)
		}
	}
}

// checkExactlyOnce wants one record made from each that lies before the group's position, and none from any other.
func (c *checker) checkExactlyOnce() {
	made := map[string]string{}
	for _, s := range c.Sends {
		if s.Source == "" || !c.isKept[s.ID] {
			continue
		}
		if first, ok := made[s.Source]; ok {
			c.report(Duplicate, "%s was turned into both %s and %s", s.Source, first, s.ID)
		}
		made[s.Source] = s.ID
	}
	for _, position := range c.Positions {
		for _, r := range c.final[position.Log] {
			if result, ok := made[r.ID]; ok && r.Offset >= position.Offset {
				c.report(TornTransaction, "%s was made from offset %d of %v, but the group is at %d", result, r.Offset, position.Log, position.Offset)
			} else if !ok && r.Offset < position.Offset {
				c.report(TornTransaction, "nothing was made from offset %d of %v, but the group is at %d", r.Offset, position.Log, position.Offset)
			}
		}
	}
}

// checkIsolation wants no one to read a transaction before its producer has begun to end it, not even that producer.
func (c *checker) checkIsolation() {
	for _, p := range c.Polls {
		if txn, ok := c.txns[c.sends[p.ID].Txn]; ok && p.At < txn.Ending {
			c.report(PrecommittedRead, "%s read %s at %v, and %s was open until %v", p.Run, p.ID, p.At, txn.ID, txn.Ending)
		}
	}
}

// checkFlow looks for a cycle of transactions in which each has read the next.
func (c *checker) checkFlow() {
	readFrom := map[string][]string{}
	for _, p := range c.Polls {
		if writer := c.sends[p.ID].Txn; p.Txn != "" && writer != "" && writer != p.Txn {
			readFrom[p.Txn] = append(readFrom[p.Txn], writer)
		}
	}
	isOnPath, isVisited := map[string]bool{}, map[string]bool{}
	var visit func(txn string)
	visit = func(txn string) {
		if isVisited[txn] {
			return
		}
		isOnPath[txn], isVisited[txn] = true, true
		for _, writer := range readFrom[txn] {
			if isOnPath[writer] {
				c.report(CircularFlow, "%s has read %s, which follows from it", txn, writer)
			}
			visit(writer)
		}
		isOnPath[txn] = false
	}
	for _, txn := range c.Txns {
		visit(txn.ID)
	}
}
