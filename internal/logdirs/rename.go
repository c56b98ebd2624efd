package logdirs

import (
	"errors"
	"io/fs"

	"github.com/klamm-io/klamm/internal/protocol"
)

// Rename durably gives a partition's directories another topic's name. It closes the log, if that is open.
func (s *Set) Rename(id protocol.PartitionID, name protocol.TopicPartition) error {
	var errs []error
	for _, d := range s.online() {
		if p := d.partition(id); p != nil {
			errs = append(errs, p.rename(name))
		}
	}
	return errors.Join(errs...)
}

func (p *partition) rename(name protocol.TopicPartition) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.dir
	if _, err := p.stored(); err != nil || p.name == name {
		return err
	}
	if p.log != nil {
		if err := p.log.Close(); err != nil {
			return err
		}
	}
	if err := d.fs.Rename(p.path(), d.file(name.String())); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return d.fail(err) // or a new topic of the old name would replace it
	}
	if err := d.fs.SyncDir(d.path); err != nil {
		return d.fail(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.byName, d.nameKey(p.name))
	p.name, p.survey, d.byName[d.nameKey(name)] = name, nil, p
	return nil
}
