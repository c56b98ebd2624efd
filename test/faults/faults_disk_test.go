//go:build linux

package faults

import (
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/klamm-io/klamm/internal/batch"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/protocol"
)

func (s *strike) wipe() bool {
	n := s.victim()
	defer seize(n)()
	for _, voter := range n.site.last.Load().quorum.CurrentVoters {
		if int(voter.ReplicaID) == n.ID {
			n.formerDir.Store(protocol.UUID(voter.ReplicaDirectoryID))
		}
	}
	var err error
	s.killWhile(func() {
		s.note("wipe %v", n)
		var entries []os.DirEntry
		entries, err = os.ReadDir(n.DataDir())
		for _, entry := range entries {
			err = errors.Join(err, os.RemoveAll(filepath.Join(n.DataDir(), entry.Name())))
		}
	}, n)
	return err == nil
}

var partitionDirName = regexp.MustCompile(`-\d+$`)

func (n *node) partitionDirs() []string {
	all, _ := filepath.Glob(filepath.Join(n.DataDir(), "*"))
	return slices.DeleteFunc(all, func(dir string) bool { return !partitionDirName.MatchString(dir) })
}

// loseTails cuts the end off each log of a killed node, as a power cut may. kill -9 alone leaves the page cache.
func (s *strike) loseTails() (hasCut bool) {
	n := s.victim()
	defer seize(n)()
	s.killWhile(func() {
		for _, dir := range n.partitionDirs() {
			segments, _ := filepath.Glob(filepath.Join(dir, "*.log"))
			if len(segments) == 0 {
				continue
			}
			last := slices.Max(segments)
			if info, err := os.Stat(last); err == nil && info.Size() > 0 {
				size := max(0, info.Size()-1-s.Int64N(1000))
				s.note("cut %s from %d to %d bytes", last, info.Size(), size)
				hasCut = os.Truncate(last, size) == nil || hasCut
			}
		}
	}, n)
	return hasCut
}

// flipBits damages files that have reached the disk. It is always the same node of a site, since nothing tells when
// all of the damage has been found.
func (s *strike) flipBits() (hasFlipped bool) {
	nodes := pick(s.Rand, s.sites).nodes
	n := nodes[s.seed%uint64(len(nodes))]
	defer seize(n)()
	flip := func() {
		var files []string
		for _, dir := range n.partitionDirs() {
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if info, err := entry.Info(); err == nil && info.Size() > 0 && time.Since(info.ModTime()) > 2*time.Second {
					files = append(files, filepath.Join(dir, entry.Name()))
				}
			}
		}
		segments := slices.DeleteFunc(slices.Clone(files), func(name string) bool { return filepath.Ext(name) != ".log" })
		for _, among := range [][]string{files, files, segments, segments, segments, segments} {
			if len(among) == 0 {
				continue
			}
			name := pick(s.Rand, among)
			if position, err := flipBit(s.Rand, name); err == nil {
				s.note("flip a bit at byte %d of %s", position, name)
				hasFlipped = true
			}
		}
	}
	if s.IntN(2) == 0 {
		s.killWhile(flip, n)
	} else {
		flip()
	}
	return hasFlipped
}

// flipBit aims half of the time at a batch's offset, length or epoch, which no checksum covers.
func flipBit(random *rand.Rand, name string) (position int, err error) {
	file, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	if err != nil || len(content) == 0 {
		return 0, cmp.Or(err, io.EOF)
	}
	var starts []int
	for b, rest, err := batch.Next(content); err == nil; b, rest, err = batch.Next(rest) {
		starts = append(starts, len(content)-len(rest)-len(b))
	}
	if position = random.IntN(len(content)); len(starts) > 0 && random.IntN(2) == 0 {
		const uncheckedBytes = 16
		position = pick(random, starts) + random.IntN(uncheckedBytes)
	}
	_, err = file.WriteAt([]byte{content[position] ^ 1<<random.IntN(8)}, int64(position))
	return position, err
}

func (s *strike) fillDisk() bool {
	n := s.victim()
	defer seize(n)()
	name := filepath.Join(n.DataDir(), "hog")
	hog, err := os.Create(name)
	if err != nil {
		return false
	}
	defer os.Remove(name)
	defer hog.Close()
	s.note("fill the disk of %v", n)
	var end int64
	for size := int64(4 << 20); size >= 4096; size /= 4 {
		for err = nil; err == nil; {
			if err = syscall.Fallocate(int(hog.Fd()), 0, end, size); err == nil {
				end += size
			}
		}
	}
	if s.hold(); s.IntN(3) == 0 {
		s.killWhile(func() {}, n)
		flow.Pause(s.ctx, 500*time.Millisecond)
	}
	return errors.Is(err, syscall.ENOSPC)
}
