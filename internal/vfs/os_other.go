//go:build !linux

package vfs

func (f *osFile) syncData() error { return f.File.Sync() }
