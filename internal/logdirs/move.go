package logdirs

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Move is a partition being copied to another directory. Whichever of the two the metadata names has the whole
// log at all times, and the other's is deleted, so a crash at any step is harmless.
type Move struct {
	files   *commitlog.Copy
	target  *Dir
	id      protocol.PartitionID
	name    protocol.TopicPartition
	staging string
	placed  *partition // the copy, once it has its name
}

// BeginMove prepares to copy an open log into the directory.
func (d *Dir) BeginMove(id protocol.PartitionID, name protocol.TopicPartition, log *commitlog.Log) (*Move, error) {
	if err := errors.Join(d.Err(), d.reserve.admit("")); err != nil {
		return nil, err
	}
	m := &Move{target: d, id: id, name: name, staging: d.file(uniqueName(id, movingSuffix))}
	if err := d.fs.MkdirAll(m.staging); err != nil {
		return nil, d.writeFailed(err)
	}
	m.files = log.NewCopy(m.staging)
	return m, nil
}

// Advance is that of a commitlog.Copy.
func (m *Move) Advance(pace commitlog.Pace) (bytes, endOffset int64, err error) {
	bytes, endOffset, err = m.files.Advance(pace)
	return bytes, endOffset, m.copyFailed(err)
}

// copyFailed takes the target offline if a sync of the copy has failed.
func (m *Move) copyFailed(err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok && vfs.IsSyncError(err) && strings.HasPrefix(path.Path, m.staging) {
		return m.target.fail(err)
	}
	return err
}

// Finish freezes the log, and durably gives the whole copy its name in the new directory. The caller then has the
// metadata name that directory, or calls Abandon.
func (m *Move) Finish(config commitlog.Config) error {
	d := m.target
	checkpoint, err := m.files.Finish(time.Now())
	if err != nil {
		return m.copyFailed(err)
	}
	if err := d.remove(m.id); err != nil { // what an earlier move may have left
		return err
	}
	if checkpoint == nil {
		return d.fs.RemoveAll(m.staging)
	}
	p, err := d.holderOf(m.id, m.name)
	if err != nil {
		return err
	}
	if p.id != m.id { // perhaps the topic has just been deleted and made again
		return fmt.Errorf("%s holds another topic of that name", p.path())
	}
	m.placed = p
	if err := d.fs.Rename(m.staging, p.path()); err != nil {
		return d.writeFailed(err)
	}
	if err := d.fs.SyncDir(d.path); err != nil {
		return d.fail(err)
	}
	d.mu.Lock()
	p.checkpoint = checkpoint
	d.mu.Unlock()
	if _, err := p.open(config); err != nil {
		return err
	}
	d.schedule(p, time.Millisecond) // to be listed
	return nil
}

// Abandon deletes the copy, and lets the log take writes again.
func (m *Move) Abandon() error {
	defer m.files.Thaw()
	err := m.target.fs.RemoveAll(m.staging)
	if m.placed != nil {
		err = errors.Join(err, m.placed.remove())
	}
	return err
}

// Interrupted returns the partitions that were being copied into the directory when the node last stopped.
func (d *Dir) Interrupted() []protocol.PartitionID { return d.interrupted }
