package node

import (
	"path/filepath"
	"slices"
	"sync"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

// MetadataDirName is the controller's directory within metadata.log.dir. No partition can have that name.
const MetadataDirName = "metadata"

// openFiles is shared by all the nodes of a process, as its limit of descriptors is.
var openFiles = sync.OnceValue(func() *vfs.Cache { return vfs.NewCache(vfs.OS(), maxOpenLogFiles()) })

// DataDirs returns the directories that a node with these settings keeps data in.
func DataDirs(settings *config.Node) (paths []string) {
	if settings.IsBroker {
		paths = slices.Clone(settings.LogDirs)
	}
	isMetadataDir := func(path string) bool { return samePath(path, settings.MetadataLogDir) }
	if settings.IsController && !slices.ContainsFunc(paths, isMetadataDir) {
		paths = append(paths, settings.MetadataLogDir)
	}
	return paths
}

func (n *Node) openDirs() (err error) {
	n.dirs, err = logdirs.Open(logdirs.Options{
		FS: n.options.FS, Paths: DataDirs(n.config), NodeID: n.config.ID, Logger: n.logger, Metrics: n.metrics,
		SyncInterval: n.config.Static().Duration("log.flush.interval.ms"),
		OpenFiles:    openFiles(),
		ReserveBytes: n.config.Static().Int64("log.dir.reserve.bytes"),
		OnFailure:    func(dir protocol.UUID, _ error) { n.failedDirs <- dir },
	})
	n.wasEmpty = err == nil && n.dirs.ClusterID().IsZero()
	return err
}

func samePath(a, b string) bool {
	absA, errA := filepath.Abs(a)
	absB, errB := filepath.Abs(b)
	return errA == nil && errB == nil && absA == absB
}

func (n *Node) metadataDir() (string, error) {
	dirs := n.dirs.Dirs()
	dir := dirs[slices.IndexFunc(dirs, func(d *logdirs.Dir) bool { return samePath(d.Path(), n.config.MetadataLogDir) })]
	return filepath.Join(dir.Path(), MetadataDirName), dir.Err()
}

func (n *Node) comparePublicID() {
	for _, path := range n.DataPaths() {
		if id, _ := logdirs.PublicID(n.options.FS, path); id != "" && id != n.image().PublicClusterID() {
			n.logger.Warn("a directory was formatted with another cluster id than clients see; the id of a cluster's first active controller counts",
				"directory", path, "formatted", id, "cluster", n.image().PublicClusterID())
		}
	}
}

// DataPaths returns the full paths of the data directories.
func (n *Node) DataPaths() (paths []string) {
	for _, dir := range n.dirs.Dirs() {
		paths = append(paths, dir.Path())
	}
	return paths
}

// WasEmpty reports whether the node found no cluster's data when it started.
func (n *Node) WasEmpty() bool { return n.wasEmpty }
