package cli

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
)

func backupCommand() *cobra.Command {
	return connected(&cobra.Command{
		Use: "backup FILE", Short: "Save the metadata: brokers, topics, replicas and settings, but no records",
		Example: "  klamm cluster backup metadata.backup", Args: cobra.ExactArgs(1),
	}, func(s *session, c *client.Client) error {
		path := s.command.Flags().Arg(0)
		var replaced *metadata.Image
		if old, err := os.ReadFile(path); err == nil && len(old) > 0 {
			if replaced, err = cluster.ReadBackup(old); err != nil {
				return fmt.Errorf("%s is not replaced, since %w", path, err)
			}
		}
		content, err := fetchBackup(s, c)
		if err != nil {
			return err
		}
		image, err := cluster.ReadBackup(content)
		if err == nil && replaced != nil && replaced.ClusterID() != image.ClusterID() {
			return fmt.Errorf("%s is not replaced, since it is the backup of another cluster", path)
		}
		if err == nil {
			err = vfs.Replace(vfs.OS(), path, content)
		}
		if err == nil {
			s.printf("Saved %s in %s.\n", describeImage(image), path)
		}
		return err
	})
}

func fetchBackup(s *session, c *client.Client) (content []byte, err error) {
	if _, err := admin.DescribeQuorum(s.ctx, c); err != nil {
		return nil, err
	}
	brokers, err := admin.Brokers(s.ctx, c)
	for _, b := range brokers {
		conn := c.Private(protocol.Address(b.Host, b.Port))
		content, err = cluster.FetchBackup(s.ctx, conn)
		if conn.Close(); err == nil {
			return content, nil
		}
	}
	return nil, fmt.Errorf("no broker gives a backup, as only Klamm's do: %w", err)
}

func describeImage(image *metadata.Image) string {
	return fmt.Sprintf("the metadata of cluster %s (brokers: %d, topics: %d)",
		image.PublicClusterID(), len(slices.Collect(image.Brokers())), len(slices.Collect(image.Topics())))
}
