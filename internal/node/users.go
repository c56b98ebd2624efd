package node

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/vfs"
)

// usersFileName is the file, in metadata.log.dir, of the SCRAM users that a controller knows without its quorum: those
// that it was formatted with, and later a copy of the cluster's. Without them no controller could log in to another
// and so form the quorum that holds them.
const usersFileName = "users"

// earlyUsers is what a controller's listener checks SCRAM logins against.
type earlyUsers struct {
	stored     atomic.Pointer[metadata.Image]
	controller atomic.Pointer[cluster.Controller]
}

// StoreUsers writes the users that a controller with these settings starts with.
func StoreUsers(disk vfs.FS, settings *config.Node, users []metadata.User) error {
	var records []metadata.Record
	for _, user := range users {
		records = append(records, metadata.Record{User: &user})
	}
	return vfs.WriteChecked(disk, filepath.Join(settings.MetadataLogDir, usersFileName), metadata.Encode(records))
}

func (n *Node) readUsers() ([]metadata.User, error) {
	path, image := filepath.Join(n.config.MetadataLogDir, usersFileName), metadata.Empty()
	data, err := vfs.ReadChecked(n.options.FS, path)
	if err == nil {
		image, err = image.Replay(0, data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; copy %s from another controller, or remove it if the controllers do not use SCRAM", err, path)
	}
	n.users.stored.Store(image)
	return slices.Collect(image.Users()), nil
}

func (n *Node) controllerUser(name string) metadata.User {
	if c := n.users.controller.Load(); c != nil && c.IsLoaded() {
		return c.Image().User(name)
	}
	if stored := n.users.stored.Load(); stored != nil {
		return stored.User(name)
	}
	return metadata.User{Name: name}
}

// keepUsers keeps the file a copy of the cluster's users.
func (n *Node) keepUsers() {
	if n.controller.Ready(n.ctx) != nil {
		return
	}
	for last := n.users.stored.Load(); ; {
		isStopping, changed, image := n.ctx.Err() != nil, n.controller.Changed(), n.controller.Image()
		if !image.SharesUsers(last) {
			if err := StoreUsers(n.options.FS, n.config, slices.Collect(image.Users())); err != nil {
				n.logger.Warn("cannot store the users for the next start", "cause", err)
			} else {
				last = image
			}
		}
		if isStopping {
			return
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
		}
	}
}
