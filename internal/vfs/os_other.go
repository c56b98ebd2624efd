//go:build !linux

package vfs

import "os"

func openFile(name string, flag int) (*os.File, error) { return os.OpenFile(name, flag, fileMode) }

func (f *osFile) syncData() error { return f.File.Sync() }
