package logdirs

import (
	"errors"
	"io/fs"
	"time"

	"github.com/klamm-io/klamm/internal/protocol"
)

// removal is a partition to strike off the journal, and the directory that its files wait in, if any.
type removal struct {
	id    protocol.PartitionID
	trash string
}

// removalDelay lets the partitions of one topic share a round.
const removalDelay = 10 * time.Millisecond

// noteRemoval needs d.mu.
func (d *Dir) noteRemoval(r removal) {
	d.removed = append(d.removed, r)
	d.wakeBy(time.Now().Add(removalDelay))
}

func (d *Dir) forgetLost(id protocol.PartitionID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lost[id] && d.unusable() == nil {
		delete(d.lost, id)
		d.noteRemoval(removal{id: id})
	}
}

func (d *Dir) remove(id protocol.PartitionID) error {
	d.forgetLost(id)
	p := d.partition(id)
	if p == nil {
		return nil
	}
	if err := p.remove(); d.Err() == nil {
		return err
	}
	return nil // what an offline directory holds is dealt with when it is back
}

func (p *partition) remove() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.dir
	if _, err := p.stored(); errors.Is(err, errRemoved) {
		return nil
	} else if err != nil {
		return err
	}
	if p.log != nil {
		p.log.Discard()
		p.log = nil
	}
	trash := d.file(uniqueName(p.id, trashSuffix))
	if err := d.fs.Rename(p.path(), trash); errors.Is(err, fs.ErrNotExist) {
		trash = ""
	} else if err != nil {
		return d.writeFailed(err)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	p.isRemoved = true
	delete(d.byName, d.nameKey(p.name))
	delete(d.byID, p.id)
	delete(d.dirty, p)
	if trash != "" || p.checkpoint != nil {
		d.noteRemoval(removal{id: p.id, trash: trash})
	}
	return nil
}

// trashLoop deletes files, which can be slow, apart from the sync. What is left at a stop goes after the
// next start.
func (d *Dir) trashLoop() {
	for {
		path, ok := d.takeTrash()
		if !ok {
			select {
			case <-d.stop:
				return
			case <-d.wakeTrash:
			}
		} else if err := d.fs.RemoveAll(path); err != nil {
			d.set.options.Logger.Warn("The files of a deleted partition stay until the next start", "path", path, "error", err)
		}
	}
}

func (d *Dir) takeTrash() (path string, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.trash) == 0 || d.unusable() != nil {
		return "", false
	}
	path, d.trash = d.trash[0], d.trash[1:]
	return path, true
}
