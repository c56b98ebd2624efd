//go:build unix

package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ReplacesOpenFiles says whether Rename can replace a file that is open.
const ReplacesOpenFiles = true

func syncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return syncError(name, dir.Sync())
}

// lock uses flock, which unlike a POSIX lock also keeps out a second node in the same process.
func lock(f *os.File) error {
	err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

//nolint:unconvert // the fields' types differ between systems
func space(name string) (totalBytes, freeBytes int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(name, &stat)
	return int64(stat.Blocks) * int64(stat.Bsize), int64(stat.Bavail) * int64(stat.Bsize), err
}

func isPlatformShortage(error) bool { return false }
