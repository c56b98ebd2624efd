package logdirs

import (
	"path/filepath"
	"strings"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// reservingFS retries with a slice of the reserve whatever finds its disk full, unless that is users' records.
type reservingFS struct {
	vfs.FS
	set *Set
}

// spender is the way to one file's reserve.
type spender struct {
	reserve *reserve // nil outside the data directories
	mayDraw bool
}

func (f reservingFS) spenderOf(name string) spender {
	for _, d := range f.set.dirs {
		if rest, ok := strings.CutPrefix(name, d.path+string(filepath.Separator)); ok {
			top, file, _ := strings.Cut(rest, string(filepath.Separator))
			partition, isPartition := parseName(top)
			holdsRecords := strings.HasSuffix(top, movingSuffix) || isPartition && strings.Contains(file, ".log") &&
				(!protocol.IsInternalTopic(partition.Topic) || strings.HasSuffix(file, vfs.TempSuffix))
			return spender{reserve: &d.reserve, mayDraw: !holdsRecords}
		}
	}
	return spender{}
}

func (s spender) retries(err error) bool {
	if err == nil || s.reserve == nil || !vfs.IsFull(err) {
		return false
	}
	s.reserve.noteFull()
	return s.mayDraw && s.reserve.draw()
}

func (f reservingFS) OpenFile(name string, flag int) (vfs.File, error) {
	s := f.spenderOf(name)
	// Making a file takes next to nothing, and retention must be able to roll a log.
	for creator := (spender{reserve: s.reserve, mayDraw: true}); ; {
		file, err := f.FS.OpenFile(name, flag)
		if err == nil {
			return reservingFile{file, s}, nil
		} else if !creator.retries(err) {
			return nil, err
		}
	}
}

func (f reservingFS) MkdirAll(name string) error {
	return f.persist(name, func() error { return f.FS.MkdirAll(name) })
}

func (f reservingFS) Rename(oldName, newName string) error {
	return f.persist(newName, func() error { return f.FS.Rename(oldName, newName) })
}

func (f reservingFS) persist(name string, call func() error) error {
	s := spender{reserve: f.spenderOf(name).reserve, mayDraw: true}
	for {
		if err := call(); !s.retries(err) {
			return err
		}
	}
}

type reservingFile struct {
	vfs.File
	spender
}

func (f reservingFile) Unwrap() vfs.File { return f.File }

func (f reservingFile) WriteAt(p []byte, position int64) (int, error) {
	for {
		if n, err := f.File.WriteAt(p, position); !f.retries(err) {
			return n, err
		}
	}
}
