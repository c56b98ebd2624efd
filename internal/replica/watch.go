package replica

// watchList holds the fetch entries that wait for news of one partition, under that partition's lock. An entry is
// woken once and must then read again to be on the list again, so an append costs nothing for readers that are
// behind.
type watchList struct {
	watches []*watch
}

// watch is one entry's place on a list.
type watch struct {
	entry *entry
	at    int // its index plus one; 0 when not on the list
}

func (l *watchList) add(w *watch) {
	if w.at == 0 {
		l.watches = append(l.watches, w)
		w.at = len(l.watches)
	}
}

func (l *watchList) remove(w *watch) {
	if w.at == 0 {
		return
	}
	last := len(l.watches) - 1
	moved := l.watches[last]
	l.watches[w.at-1], moved.at = moved, w.at
	l.watches[last], w.at = nil, 0
	l.watches = l.watches[:last]
}

func (l *watchList) wakeAll() {
	for _, w := range l.watches {
		w.at = 0
		w.entry.session.enqueue(w.entry)
	}
	clear(l.watches)
	l.watches = l.watches[:0]
}

// unwatch takes an entry off the partition's lists.
func (p *Partition) unwatch(e *entry) {
	p.mu.Lock()
	defer p.unlock()
	p.onAppend.remove(&e.onAppend)
	p.onCommit.remove(&e.onCommit)
}
