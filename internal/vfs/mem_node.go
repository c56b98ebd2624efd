package vfs

import (
	"io/fs"
	"time"
)

// memNode is a file, or a directory if entries is set.
type memNode struct {
	entries, syncedEntries map[string]*memNode

	data, syncedData []byte
	cleanBytes       int // data and syncedData agree up to here
}

func newMemDir() *memNode {
	return &memNode{entries: map[string]*memNode{}, syncedEntries: map[string]*memNode{}}
}

func (n *memNode) walk(visit func(*memNode)) {
	visit(n)
	for _, child := range n.entries {
		child.walk(visit)
	}
}

func (n *memNode) info(name string) fs.FileInfo {
	return memInfo{name: name, sizeBytes: int64(len(n.data)), isDir: n.entries != nil}
}

func (n *memNode) write(p []byte, position int) {
	n.resize(max(len(n.data), position+len(p)))
	copy(n.data[position:], p)
	n.cleanBytes = min(n.cleanBytes, position)
}

func (n *memNode) resize(sizeBytes int) {
	if sizeBytes > len(n.data) {
		n.data = append(n.data, make([]byte, sizeBytes-len(n.data))...)
	}
	n.data = n.data[:sizeBytes]
	n.cleanBytes = min(n.cleanBytes, sizeBytes)
}

func (n *memNode) sync() {
	n.syncedData = append(n.syncedData[:n.cleanBytes], n.data[n.cleanBytes:]...)
	n.cleanBytes = len(n.data)
}

type memInfo struct {
	name      string
	sizeBytes int64
	isDir     bool
}

func (i memInfo) Name() string       { return i.name }
func (i memInfo) Size() int64        { return i.sizeBytes }
func (i memInfo) IsDir() bool        { return i.isDir }
func (i memInfo) ModTime() time.Time { return time.Time{} }
func (i memInfo) Sys() any           { return nil }

func (i memInfo) Mode() fs.FileMode {
	if i.isDir {
		return fs.ModeDir | dirMode
	}
	return fileMode
}
