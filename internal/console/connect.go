package console

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/client"
)

const dialPatience = 3 * time.Second

// connect returns a client for one request. It holds nothing that could be out of date, or another user's.
//
// A broker that hangs is waited for once. A page asks it several things in turn, and would else run out of time.
func (s *site) connect(ctx context.Context, caller auth.Caller) (*client.Client, error) {
	var silent sync.Map // by address
	// franz-go does not repeat a request after such an error, and turns to another broker where any will do.
	errSilent := &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("the broker does not answer")}
	return client.Within(ctx, s.Node.Seeds(), func(ctx context.Context, address string) (net.Conn, error) {
		if _, ok := silent.Load(address); ok {
			return nil, errSilent
		}
		ctx, cancel := context.WithTimeout(ctx, dialPatience)
		defer cancel()
		socket, err := s.Node.DialAs(ctx, caller, address)
		if deadline, _ := ctx.Deadline(); err != nil && !time.Now().Before(deadline) {
			silent.Store(address, true)
			return nil, errSilent
		}
		return socket, err
	})
}
