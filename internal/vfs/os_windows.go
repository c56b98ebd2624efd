package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// ReplacesOpenFiles says whether Rename can replace a file that is open.
const ReplacesOpenFiles = false

// syncDir only checks that the directory exists: Windows cannot sync one, and NTFS journals its entries.
func syncDir(name string) error {
	_, err := os.Stat(name)
	return err
}

func lock(f *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

func space(name string) (totalBytes, freeBytes int64, err error) {
	path, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return 0, 0, err
	}
	var free, total uint64
	err = windows.GetDiskFreeSpaceEx(path, &free, &total, nil)
	return int64(total), int64(free), err
}

func isPlatformShortage(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}
