package logdirs

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// publicIDName is the file that holds the id which a new cluster is to show its clients.
const publicIDName = "public.id"

// Description is what a data directory says of itself. Its ID is zero until a node has run on it.
type Description struct {
	NodeID        int32
	ID, ClusterID protocol.UUID
	PublicID      string // "" unless it was formatted
}

// Describe reads a directory, which need not exist and may be in use, and fails where Open would refuse it.
func Describe(disk vfs.FS, path string, nodeID int32) (Description, error) {
	d := &Dir{set: &Set{options: Options{NodeID: nodeID}}, fs: disk, path: path}
	if err := d.inspect(); err != nil {
		return Description{}, err
	}
	publicID, err := PublicID(disk, path)
	return Description{NodeID: nodeID, ID: d.found.dirID, ClusterID: d.found.clusterID, PublicID: publicID}, err
}

// PublicID returns the id that a directory was formatted with, or "".
func PublicID(disk vfs.FS, path string) (string, error) {
	payload, err := vfs.ReadChecked(disk, filepath.Join(path, publicIDName))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(payload), err
}

// Format leaves an id in a directory, for the controller that founds a cluster there.
func Format(disk vfs.FS, path, publicID string) error {
	err := vfs.MkdirSynced(disk, path)
	if err == nil {
		err = vfs.WriteChecked(disk, filepath.Join(path, publicIDName), []byte(publicID))
	}
	if err != nil {
		return fmt.Errorf("data directory %s: %w", path, err)
	}
	return nil
}
