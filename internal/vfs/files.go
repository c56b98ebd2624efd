package vfs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// TempSuffix ends the name of a file until it replaces another. A crash may leave one behind.
const TempSuffix = ".tmp"

// Replace gives a file new content, atomically and durably.
func Replace(fs FS, name string, content []byte) error {
	temp := name + TempSuffix
	err := WriteFile(fs, temp, content)
	if err == nil {
		err = fs.Rename(temp, name)
	}
	if err != nil {
		_ = fs.Remove(temp)
		return err
	}
	// Past the rename nobody can tell which content a crash would leave, whatever the cause of a failure.
	return syncError(name, fs.SyncDir(filepath.Dir(name)))
}

// WriteFile writes a file in place and syncs it, but not its directory.
func WriteFile(fs FS, name string, content []byte) error {
	f, err := fs.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(content, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// ReadFile returns a file's content.
func ReadFile(fs FS, name string) ([]byte, error) {
	f, err := fs.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	content := make([]byte, size)
	n, err := f.ReadAt(content, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return content[:n], nil
}

// SyncFile syncs a file that is not open.
func SyncFile(fs FS, name string) error {
	f, err := fs.OpenFile(name, os.O_RDWR)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// MkdirSynced makes a directory and its missing parents, durably.
func MkdirSynced(fs FS, name string) error {
	parent := filepath.Dir(name)
	if _, err := fs.Stat(name); err == nil || parent == name {
		return err
	}
	if err := MkdirSynced(fs, parent); err != nil {
		return err
	}
	if err := fs.MkdirAll(name); err != nil {
		return err
	}
	return fs.SyncDir(parent)
}
