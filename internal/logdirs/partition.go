package logdirs

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
)

// ErrLost means that a directory has written a partition, but no longer holds it.
var ErrLost = protocol.Errorf(kerr.KafkaStorageError, "the partition was written here, but its files are gone")

// partition is a name in a directory, and the log's owner.
type partition struct {
	dir  *Dir
	id   protocol.PartitionID
	name protocol.TopicPartition

	mu     sync.Mutex // held while the log is opened or removed
	log    *commitlog.Log
	survey *commitlog.Survey // from the start of the node, until the log is first opened

	// These are guarded by dir.mu.
	checkpoint commitlog.Checkpoint
	isRemoved  bool
}

func (p *partition) path() string { return p.dir.file(p.name.String()) }

// opened returns the log, or nil if it has not been opened.
func (p *partition) opened() *commitlog.Log {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log
}

// Dirty implements commitlog.Owner.
func (p *partition) Dirty(flushInterval time.Duration) { p.dir.schedule(p, flushInterval) }

// Failed implements commitlog.Owner.
func (p *partition) Failed(err error) { _ = p.dir.fail(err) }

// Admit implements commitlog.Owner.
func (p *partition) Admit() error { return p.dir.reserve.admit(p.name.Topic) }

// Damaged implements commitlog.Owner.
func (p *partition) Damaged() { flow.Nudge(p.dir.set.damaged) }

// nameKey is equal for names that are one directory.
func (d *Dir) nameKey(name protocol.TopicPartition) protocol.TopicPartition {
	if d.ignoresCase {
		name.Topic = strings.ToLower(name.Topic)
	}
	return name
}

// add needs d.mu.
func (d *Dir) add(id protocol.PartitionID, name protocol.TopicPartition) *partition {
	p := &partition{dir: d, id: id, name: name}
	d.byName[d.nameKey(name)], d.byID[id] = p, p
	return p
}

// unusable needs d.mu.
func (d *Dir) unusable() error {
	if d.failure == nil && d.closed {
		return commitlog.ErrClosed
	}
	return d.failure
}

func (d *Dir) openLog(id protocol.PartitionID, name protocol.TopicPartition, config commitlog.Config) (*commitlog.Log, error) {
	for {
		p, err := d.claimName(id, name)
		if err != nil {
			return nil, err
		}
		if log, err := p.open(config); !errors.Is(err, errRemoved) {
			return log, err
		}
	}
}

// claimName returns id's partition, having removed any other that had its name.
func (d *Dir) claimName(id protocol.PartitionID, name protocol.TopicPartition) (*partition, error) {
	for {
		p, err := d.holderOf(id, name)
		if err != nil || p.id == id {
			return p, err
		}
		if err := p.remove(); err != nil {
			return nil, err
		}
	}
}

// holderOf returns the partition that has the name, having given it to id if it was free.
func (d *Dir) holderOf(id protocol.PartitionID, name protocol.TopicPartition) (*partition, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.unusable(); err != nil {
		return nil, err
	}
	if d.lost[id] {
		return nil, fmt.Errorf("%s: %w", d.file(name.String()), ErrLost)
	}
	if p := d.byID[id]; p != nil && p.name != name {
		return nil, protocol.Errorf(kerr.KafkaStorageError, "%s holds the partition %v, and must be given that name again", p.path(), name)
	}
	switch p := d.byName[d.nameKey(name)]; {
	case p == nil:
		return d.add(id, name), nil
	case p.name != name:
		return nil, protocol.Errorf(kerr.KafkaStorageError, "%v differs only in case from %s, and this disk cannot tell them apart; "+
			"give one of the topics another name", name, p.path())
	default:
		return p, nil
	}
}

var errRemoved = errors.New("the partition has been removed")

// stored returns the partition's checkpoint, if it can still be used.
func (p *partition) stored() (commitlog.Checkpoint, error) {
	p.dir.mu.Lock()
	defer p.dir.mu.Unlock()
	if p.isRemoved {
		return nil, errRemoved
	}
	return p.checkpoint, p.dir.unusable()
}

func (p *partition) open(config commitlog.Config) (*commitlog.Log, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	checkpoint, err := p.stored()
	if err != nil {
		return nil, err
	}
	if p.log != nil && !p.log.IsClosed() {
		p.log.SetConfig(config)
		return p.log, nil
	}
	set := p.dir.set
	log, err := commitlog.Open(commitlog.Options{
		Files: set.files, Dir: p.path(), TopicID: p.id.TopicID, Config: config,
		Checkpoint: checkpoint, Survey: p.survey, Owner: p, Logger: set.options.Logger,
	})
	if p.survey = nil; err == nil {
		p.log = log
	}
	return log, err
}

func (d *Dir) partition(id protocol.PartitionID) *partition {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byID[id]
}

func (d *Dir) appendLost(lost []protocol.PartitionID) []protocol.PartitionID {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id := range d.lost {
		lost = append(lost, id)
	}
	return lost
}
