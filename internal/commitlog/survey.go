package commitlog

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Survey is what a log's directory holds. It has all that Open needs after a clean stop, so that an owner of many
// logs can do the waiting for the disk side by side.
type Survey struct {
	meta  meta
	files []surveyed // by name
}

type surveyed struct {
	name      string
	sizeBytes int64 // of a segment
}

// TopicID returns the id of the topic that the log belongs to.
func (s *Survey) TopicID() protocol.UUID { return s.meta.topicID }

// TakeSurvey looks at a directory, which need not exist. With ErrNoIdentity it still lists the files.
func TakeSurvey(fsys vfs.FS, dir string) (s *Survey, err error) {
	s = &Survey{}
	entries, err := fsys.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return s, ErrNoIdentity
	} else if err != nil {
		return s, asDiskError(err)
	}
	for _, entry := range entries {
		file := surveyed{name: entry.Name()}
		if _, suffix, ok := parseName(file.name); ok && suffix == segmentSuffix {
			info, err := fsys.Stat(filepath.Join(dir, file.name))
			if err != nil {
				return s, asDiskError(err)
			}
			file.sizeBytes = info.Size()
		}
		s.files = append(s.files, file)
	}
	s.meta, err = readMeta(fsys, dir)
	return s, err
}
