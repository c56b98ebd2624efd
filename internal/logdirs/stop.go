package logdirs

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

func (d *Dir) close(brokerEpoch int64) error {
	defer d.release()
	d.mu.Lock()
	d.closed = true
	wasOffline := d.failure != nil
	d.mu.Unlock()
	close(d.stop)
	d.workers.Wait()

	// One round syncs nearly everything at once. Closing the logs catches what came in meanwhile, and the
	// second round records that.
	_ = d.round(endOfTime)
	var errs []error
	for _, p := range d.partitions() {
		errs = append(errs, p.close())
	}
	if wasOffline {
		return nil
	}
	if err := d.round(endOfTime); err != nil {
		return err
	}
	if err := errors.Join(errs...); err != nil || brokerEpoch < 0 {
		return err
	}
	if err := d.syncUnopened(); err != nil {
		return err
	}
	return d.writeCleanMarker(brokerEpoch)
}

// syncUnopened syncs what a run that was killed wrote to logs that this run never opened.
func (d *Dir) syncUnopened() error {
	unopened := slices.DeleteFunc(d.partitions(), func(p *partition) bool { return p.opened() != nil })
	if d.wasClean || len(unopened) == 0 {
		return nil
	}
	if err := vfs.SyncDisk(d.disk); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	for _, p := range unopened {
		entries, err := d.fs.ReadDir(p.path())
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		for _, entry := range entries {
			err = errors.Join(err, vfs.SyncFile(d.fs, filepath.Join(p.path(), entry.Name())))
		}
		if err = errors.Join(err, d.fs.SyncDir(p.path())); err != nil {
			return err
		}
	}
	return d.fs.SyncDir(d.path)
}

// readCleanMarker takes a marker that cannot be read for none, which is the safe side.
func (d *Dir) readCleanMarker() int64 {
	payload, err := vfs.ReadChecked(d.fs, d.file(cleanName))
	if err != nil || len(payload) != 8+len(d.id) || protocol.UUID(payload[8:]) != d.id {
		return noEpoch
	}
	return int64(binary.BigEndian.Uint64(payload))
}

func (d *Dir) writeCleanMarker(brokerEpoch int64) error {
	payload := append(binary.BigEndian.AppendUint64(nil, uint64(brokerEpoch)), d.id[:]...)
	return vfs.WriteChecked(d.fs, d.file(cleanName), payload)
}

func (d *Dir) release() {
	if d.journal != nil {
		_ = d.journal.file.Close()
	}
	if d.disk != nil {
		_ = d.disk.Close()
	}
	if d.lock != nil {
		_ = d.lock.Close()
	}
}

func (p *partition) close() error {
	log := p.opened()
	if log == nil {
		return nil
	}
	if p.dir.Err() != nil {
		log.Discard()
		return nil
	}
	return log.Close()
}
