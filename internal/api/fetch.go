package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

func (c *conn) serveFetch(call *wire.Call) error {
	req, err := call.Decode()
	if err != nil {
		return err
	}
	return c.Replicas.Fetch(c.Context(), req.(*kmsg.FetchRequest), c.Listener(), call.ReplyFetch)
}
