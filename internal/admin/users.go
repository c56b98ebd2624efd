package admin

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

// AlterCredentials makes one change of SCRAM credentials a request, since a request may name a user only once.
func AlterCredentials(ctx context.Context, c *client.Client, deletions []kadm.DeleteSCRAM, upserts []kadm.UpsertSCRAM) error {
	err := c.Require(kmsg.AlterUserSCRAMCredentials)
	alter := func(deletions []kadm.DeleteSCRAM, upserts []kadm.UpsertSCRAM) {
		if err == nil {
			var results kadm.AlteredUserSCRAMs
			results, err = kadm.NewClient(c.Client).AlterUserSCRAMs(ctx, deletions, upserts)
			err = cmp.Or(err, results.Error())
		}
	}
	for i := range deletions {
		alter(deletions[i:i+1], nil)
	}
	for i := range upserts {
		alter(nil, upserts[i:i+1])
	}
	return err
}
