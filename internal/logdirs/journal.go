package logdirs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/klamm-io/klamm/internal/commitlog"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// journal lists the partitions that a directory has written, each with its latest checkpoint. A round of the
// background sync appends one frame, for the partitions that changed, so idle ones cost nothing.
type journal struct {
	fs   vfs.FS
	name string
	file vfs.File

	listed map[protocol.PartitionID]commitlog.Checkpoint
	// soundBytes of the file are whole frames, of which liveBytes would be left by a rewrite.
	sizeBytes, soundBytes, liveBytes int64
	// unwritten are the changes to listed that the file lacks.
	unwritten map[protocol.PartitionID]bool
}

const (
	// entryHeaderBytes are a topic id, a partition and the checkpoint's length.
	entryHeaderBytes = 16 + 4 + 4
	// maxFrameBytes is where a frame is ended, far below what its length can express.
	maxFrameBytes = 256 << 20

	journalRemedy = "to go on without it, replace it with an empty file: every log is then read in full, and a missing partition goes unnoticed"
)

func openJournal(fsys vfs.FS, name string, flag int) (*journal, error) {
	file, err := fsys.OpenFile(name, flag)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing; %s", name, journalRemedy)
	} else if err != nil {
		return nil, err
	}
	return &journal{
		fs: fsys, name: name, file: file,
		listed: map[protocol.PartitionID]commitlog.Checkpoint{}, unwritten: map[protocol.PartitionID]bool{},
	}, nil
}

// load reads the frames. Each was synced before the next was written, so only the last can be torn.
func (j *journal) load() error {
	content, err := vfs.ReadFile(j.fs, j.name)
	if err != nil {
		return err
	}
	j.sizeBytes = int64(len(content))
	for {
		payload, rest, ok := vfs.CutChecked(content)
		if !ok {
			break
		}
		if !j.replay(payload) {
			return j.errDamaged()
		}
		content, j.soundBytes = rest, j.sizeBytes-int64(len(rest))
	}
	for at := range content {
		if _, _, ok := vfs.CutChecked(content[at:]); ok {
			return j.errDamaged()
		}
	}
	return nil
}

func (j *journal) replay(payload []byte) bool {
	for len(payload) >= entryHeaderBytes {
		id := protocol.PartitionID{TopicID: protocol.UUID(payload), Partition: int32(binary.BigEndian.Uint32(payload[16:]))}
		end := entryHeaderBytes + int64(binary.BigEndian.Uint32(payload[20:]))
		if end > int64(len(payload)) {
			return false
		}
		j.list(id, bytes.Clone(payload[entryHeaderBytes:end]))
		payload = payload[end:]
	}
	return len(payload) == 0
}

// dropTornEnd follows a crash. It also syncs the last frame, which a killed process may not have.
func (j *journal) dropTornEnd() error {
	if j.sizeBytes == 0 {
		return nil
	}
	if err := j.file.Truncate(j.soundBytes); err != nil {
		return err
	}
	j.sizeBytes = j.soundBytes
	return j.file.Sync()
}

func (j *journal) checkWhole() error {
	if j.soundBytes < j.sizeBytes {
		return j.errDamaged()
	}
	return nil
}

func (j *journal) errDamaged() error {
	return fmt.Errorf("%s is damaged at byte %d; %s", j.name, j.soundBytes, journalRemedy)
}

// errUnusable hides the kind of its cause, so that it is not taken for a shortage that will pass.
func errUnusable(cause error) error {
	return errors.New("no more checkpoints can be written: " + cause.Error())
}

func (j *journal) list(id protocol.PartitionID, checkpoint commitlog.Checkpoint) {
	if old, ok := j.listed[id]; ok {
		j.liveBytes -= entryHeaderBytes + int64(len(old))
		delete(j.listed, id)
	}
	if len(checkpoint) > 0 {
		j.liveBytes += entryHeaderBytes + int64(len(checkpoint))
		j.listed[id] = checkpoint
	}
}

// set lists a partition, or with nil strikes it off, as of the next commit.
func (j *journal) set(id protocol.PartitionID, checkpoint commitlog.Checkpoint) {
	if !bytes.Equal(j.listed[id], checkpoint) {
		j.list(id, checkpoint)
		j.unwritten[id] = true
	}
}

// commit makes the changes durable. Those that it could not write are kept for the next.
func (j *journal) commit() error {
	for len(j.unwritten) > 0 {
		var payload []byte
		var written []protocol.PartitionID
		for id := range j.unwritten {
			payload, written = appendEntry(payload, id, j.listed[id]), append(written, id)
			if len(payload) > maxFrameBytes {
				break
			}
		}
		if err := j.append(vfs.AppendChecked(nil, payload)); err != nil {
			return err
		}
		for _, id := range written {
			delete(j.unwritten, id)
		}
	}
	const slackBytes = 256 << 10
	if j.sizeBytes > 2*j.liveBytes+slackBytes {
		return j.rewrite()
	}
	return nil
}

func (j *journal) append(frame []byte) error {
	if _, err := j.file.WriteAt(frame, j.sizeBytes); err != nil {
		if undoErr := j.file.Truncate(j.sizeBytes); undoErr != nil {
			return errUnusable(undoErr)
		}
		return err
	}
	j.sizeBytes += int64(len(frame))
	return j.file.Sync()
}

// rewrite drops the entries that later ones have replaced.
func (j *journal) rewrite() error {
	var content, payload []byte
	for id, checkpoint := range j.listed {
		if payload = appendEntry(payload, id, checkpoint); len(payload) > maxFrameBytes {
			content, payload = vfs.AppendChecked(content, payload), payload[:0]
		}
	}
	// An empty frame goes last, so that damage to the one before is never taken for a torn end.
	content = vfs.AppendChecked(vfs.AppendChecked(content, payload), nil)
	_ = j.file.Close() // it is synced, and Windows replaces no open file
	err := vfs.Replace(j.fs, j.name, content)
	if err == nil {
		j.sizeBytes = int64(len(content))
	}
	file, openErr := j.fs.OpenFile(j.name, os.O_RDWR)
	if openErr != nil {
		return errUnusable(openErr)
	}
	j.file = file
	if vfs.IsShortage(err) {
		return nil // the long file is as good
	}
	return err
}

func appendEntry(dst []byte, id protocol.PartitionID, checkpoint commitlog.Checkpoint) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, id.TopicID[:]...), uint32(id.Partition))
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(checkpoint))), checkpoint...)
}
