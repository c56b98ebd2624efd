package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/quorum"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

const backupFormat = "klamm metadata backup 1"

// backup is the payload of a backup file.
type backup struct {
	Format string `cbor:"1,keyasint"`
	Index  uint64 `cbor:"2,keyasint"`
	Data   []byte `cbor:"3,keyasint"`
}

func (t *term) backup(context.Context, nothing) ([]byte, error) {
	image := t.c.Image()
	return vfs.AppendChecked(nil, wire.EncodeCBOR(backup{Format: backupFormat, Index: image.Index(), Data: image.Snapshot()})), nil
}

// FetchBackup asks a broker, or the active controller, for the metadata as of one committed entry. It returns the
// content of a backup file, which it has checked.
func FetchBackup(ctx context.Context, node kmsg.Requestor) ([]byte, error) {
	var resp reply[[]byte]
	if err := wire.Exchange(ctx, node, BackupKey, request[nothing]{}, &resp); err != nil {
		return nil, err
	}
	if err := resp.err(); err != nil {
		return nil, err
	}
	_, err := ReadBackup(resp.Body)
	return resp.Body, err
}

// ReadBackup returns the image in the content of a backup file.
func ReadBackup(content []byte) (*metadata.Image, error) {
	payload, rest, ok := vfs.CutChecked(content)
	var b backup
	if !ok || len(rest) > 0 || wire.DecodeCBOR(payload, &b) != nil {
		return nil, errors.New("this is not a metadata backup, or it is damaged")
	}
	if b.Format != backupFormat {
		return nil, fmt.Errorf("the backup has format %q, and this release reads %q", b.Format, backupFormat)
	}
	return metadata.Empty().Replay(b.Index, b.Data)
}

// RecoverOptions name the stopped controller that is to become a new quorum.
type RecoverOptions struct {
	Files  *vfs.Cache
	Dir    string // as in ControllerOptions
	NodeID int32
	// ClusterID is the id in the node's data directories, or zero. Metadata of another cluster is refused.
	ClusterID protocol.UUID
	// Backup is the content of a backup file. Without one, the metadata is what Dir holds.
	Backup []byte
}

// Recover makes a stopped controller the only voter of a new quorum, for a cluster whose majority is gone for
// good. Other controllers join it with empty metadata directories, as learners. It returns the image that the
// quorum starts from, and where the former directory, if any, was moved.
func Recover(options RecoverOptions) (image *metadata.Image, keptDir string, err error) {
	own := newHistory()
	err = quorum.ReadStopped(options.Files, options.Dir, options.NodeID, own.Restore, own.Apply)
	if image = own.image.Load(); options.Backup != nil {
		// The directory may well be unreadable, which is what a backup is for.
		isReadable, kept := err == nil, image
		if image, err = ReadBackup(options.Backup); err == nil && isReadable {
			err = checkNotOutdated(image, kept, options.Dir)
		}
	}
	switch {
	case err != nil:
		return nil, "", err
	case image.ClusterID().IsZero():
		return nil, "", fmt.Errorf("%s holds no metadata to recover from", options.Dir)
	case !options.ClusterID.IsZero() && options.ClusterID != image.ClusterID():
		return nil, "", fmt.Errorf("the metadata is of cluster %s, but this node's data is of cluster %s", image.ClusterID(), options.ClusterID)
	}
	if image, err = controller.Recover(image, newRandom(), time.Now()); err != nil {
		return nil, "", err
	}
	keptDir, err = quorum.Rebuild(options.Files, options.Dir, options.NodeID, image.ClusterID(), image.Index(), image.Snapshot())
	return image, keptDir, err
}

// checkNotOutdated refuses a backup that would forget topics which a controller's own, later copy has.
func checkNotOutdated(backup, own *metadata.Image, dir string) error {
	if own.ClusterID() != backup.ClusterID() || own.Index() <= backup.Index() {
		return nil
	}
	for topic := range own.Topics() {
		if backup.TopicByID(topic.ID) == nil {
			return fmt.Errorf("the backup lacks topic %s, which this controller's own, later copy has; recover without the backup, or first move %s away", topic.Name, dir)
		}
	}
	return nil
}
