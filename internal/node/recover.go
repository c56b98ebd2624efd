package node

import (
	"errors"
	"log/slog"

	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/metadata"
)

// Recover makes a stopped controller the only voter of a new quorum, from a backup or, with nil, from its own copy
// of the metadata. It returns that metadata, and where what the node held before is kept.
func Recover(settings *config.Node, backup []byte, logger *slog.Logger) (image *metadata.Image, keptDir string, err error) {
	if !settings.IsController {
		return nil, "", errors.New("only a controller can be recovered, and this node's process.roles has none")
	}
	n := newNode(Options{Config: settings, Logger: logger})
	if err := n.openDirs(); err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, n.dirs.Close(n.dirs.CleanBrokerEpoch())) }()
	dir, err := n.metadataDir()
	if err != nil {
		return nil, "", err
	}
	return cluster.Recover(cluster.RecoverOptions{Files: n.dirs.Files(), Dir: dir, NodeID: settings.ID, ClusterID: n.dirs.ClusterID(), Backup: backup})
}
