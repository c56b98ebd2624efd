package logdirs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

const (
	trashSuffix  = ".deleted"
	straySuffix  = ".stray"
	movingSuffix = ".moving"

	topicCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
)

// parseName reads the name of a partition's directory.
func parseName(name string) (protocol.TopicPartition, bool) {
	dash := strings.LastIndexByte(name, '-')
	if dash <= 0 || strings.Trim(name, topicCharacters) != "" {
		return protocol.TopicPartition{}, false
	}
	number, err := strconv.ParseInt(name[dash+1:], 10, 32)
	parsed := protocol.TopicPartition{Topic: name[:dash], Partition: int32(number)}
	return parsed, err == nil && parsed.String() == name
}

// uniqueName names a directory of the trash or of a move. It holds the id, so that a crash before the journal has
// struck a partition off does not make it look lost, and a move can be taken up again.
func uniqueName(id protocol.PartitionID, suffix string) string {
	return fmt.Sprintf("%v.%d.%v%s", id.TopicID, id.Partition, protocol.NewUUID(), suffix)
}

func parseUniqueName(name, suffix string) (protocol.PartitionID, bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 4 || !strings.HasSuffix(name, suffix) {
		return protocol.PartitionID{}, false
	}
	topicID, idErr := protocol.ParseUUID(parts[0])
	number, numberErr := strconv.ParseInt(parts[1], 10, 32)
	return protocol.PartitionID{TopicID: topicID, Partition: int32(number)}, idErr == nil && numberErr == nil
}

// scan sets what the directory holds against what its journal lists. Nothing else runs yet.
func (d *Dir) scan() error {
	entries, err := d.fs.ReadDir(d.path)
	if err != nil {
		return err
	}
	trashed := map[protocol.PartitionID]bool{}
	var names []protocol.TopicPartition
	for _, entry := range entries {
		if id, ok := parseUniqueName(entry.Name(), trashSuffix); ok {
			trashed[id] = true
			d.trash = append(d.trash, d.file(entry.Name()))
		} else if id, ok := parseUniqueName(entry.Name(), movingSuffix); ok {
			d.interrupted, d.trash = append(d.interrupted, id), append(d.trash, d.file(entry.Name()))
		} else if name, ok := parseName(entry.Name()); ok && !entry.Type().IsRegular() {
			names = append(names, name)
		}
	}
	if err := d.scanPartitions(names); err != nil {
		return err
	}
	for id, checkpoint := range d.journal.listed {
		switch p := d.byID[id]; {
		case p != nil:
			p.checkpoint = checkpoint
		case trashed[id]:
			d.journal.set(id, nil)
		default:
			d.lost[id] = true
			d.set.options.Logger.Error("A partition that was written here is gone", "path", d.path, "topicId", id.TopicID, "partition", id.Partition)
		}
	}
	if err := d.journal.commit(); err != nil && !vfs.IsShortage(err) {
		return err
	}
	return nil
}

// scanners is how many partitions are looked at side by side, which after a reboot hides the disk's latency.
const scanners = 64

func (d *Dir) scanPartitions(names []protocol.TopicPartition) error {
	surveys, errs := make([]*commitlog.Survey, len(names)), make([]error, len(names))
	flow.InParallel(scanners, names, func(i int, name protocol.TopicPartition) {
		surveys[i], errs[i] = commitlog.TakeSurvey(d.fs, d.file(name.String()))
	})
	for i, name := range names {
		if err := d.addSurveyed(name, surveys[i], errs[i]); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dir) addSurveyed(name protocol.TopicPartition, survey *commitlog.Survey, err error) error {
	path := d.file(name.String())
	if commitlog.IsDamage(err) || errors.Is(err, commitlog.ErrNoIdentity) {
		return d.setAside(path, err)
	} else if err != nil {
		return err
	}
	id := protocol.PartitionID{TopicID: survey.TopicID(), Partition: name.Partition}
	if other := d.byID[id]; other != nil {
		return fmt.Errorf("%s and %s hold the same partition; move one of them away", other.path(), path)
	}
	d.add(id, name).survey = survey
	return nil
}

// setAside frees the name of a directory that belongs to no known topic. If the journal lists the partition,
// it now counts as lost; if not, a power cut came before its first sync. Either way no record is deleted.
func (d *Dir) setAside(path string, cause error) error {
	entries, err := d.fs.ReadDir(path)
	if err != nil {
		return err
	}
	hasRecords := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		info, err := entry.Info()
		return filepath.Ext(entry.Name()) == ".log" && (err != nil || info.Size() > 0)
	})
	if !hasRecords {
		err = d.fs.RemoveAll(path)
	} else {
		const keptNameBytes = 200
		name := filepath.Base(path)
		stray := d.file(fmt.Sprintf("%s.%v%s", name[:min(len(name), keptNameBytes)], protocol.NewUUID(), straySuffix))
		d.set.options.Logger.Warn("Setting aside a partition's directory", "path", path, "newPath", stray, "cause", cause)
		err = d.fs.Rename(path, stray)
	}
	if err != nil {
		return err
	}
	return d.fs.SyncDir(d.path)
}

func (d *Dir) stored() []Stored {
	var all []Stored
	for _, p := range d.byID {
		all = append(all, Stored{ID: p.id, Name: p.name, DirID: d.id, IsListed: p.checkpoint != nil})
	}
	slices.SortFunc(all, func(a, b Stored) int { return compareIDs(a.ID, b.ID) })
	return all
}

func compareIDs(a, b protocol.PartitionID) int {
	return cmp.Or(bytes.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Partition, b.Partition))
}
