package vfs

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// openFile takes a third of the calls of os.OpenFile, which offers each file to the poller, and spares the disk a
// write for each file that is read.
func openFile(name string, flag int) (*os.File, error) {
	for flag |= unix.O_CLOEXEC | unix.O_NOATIME; ; {
		switch fd, err := unix.Open(name, flag, fileMode); {
		case err == nil:
			return os.NewFile(uintptr(fd), name), nil
		case errors.Is(err, unix.EPERM) && flag&unix.O_NOATIME != 0: // only a file's owner may ask for that
			flag &^= unix.O_NOATIME
		case !errors.Is(err, unix.EINTR):
			return nil, &os.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

func (f *osFile) syncData() error { return f.control(unix.Fdatasync) }

// allocate fails with errors.ErrUnsupported where the file system has no such call.
func (f *osFile) allocate(from, bytes int64) error {
	return f.control(func(fd int) error { return unix.Fallocate(fd, 0, from, bytes) })
}

// SyncDisk implements the function of that name.
func (f *osFile) SyncDisk() error {
	if !syncfsReportsErrors() {
		return errors.ErrUnsupported
	}
	return syncError(f.Name(), f.control(unix.Syncfs))
}

// control makes a call on the descriptor, which cannot be closed meanwhile.
func (f *osFile) control(call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	err = raw.Control(func(fd uintptr) {
		for callErr = call(int(fd)); errors.Is(callErr, unix.EINTR); {
			callErr = call(int(fd))
		}
	})
	return errors.Join(err, callErr)
}

// Before Linux 5.8, syncfs succeeds even when writing back has failed.
var syncfsReportsErrors = sync.OnceValue(func() bool {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return false
	}
	var major, minor int
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 5 || major == 5 && minor >= 8
})
