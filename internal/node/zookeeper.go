package node

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// refuseZooKeeper returns an error if zookeeper.connect leads to a real ZooKeeper, which the broker would otherwise
// wait on for good.
func (n *Node) refuseZooKeeper() error {
	if n.config.Chroot == "" {
		return nil
	}
	errs := make([]error, len(n.config.Bootstrap))
	var asking sync.WaitGroup
	for i, address := range n.config.Bootstrap {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(n.ctx, time.Second)
			defer cancel()
			client := wire.NewClient(n.options.Dial, address, "klamm")
			defer client.Close()
			if _, err := client.Request(ctx, kmsg.NewPtrApiVersionsRequest()); err != nil && wire.IsZooKeeper(n.ctx, n.options.Dial, address) {
				errs[i] = fmt.Errorf("zookeeper.connect: %s is a real ZooKeeper, and Klamm does not speak ZooKeeper's protocol; "+
					"run klamm zookeeper-server-start in its place, with an empty dataDir", address)
			}
		})
	}
	asking.Wait()
	return cmp.Or(errs...)
}

// watchForZooKeeper catches one that starts after the broker.
func (n *Node) watchForZooKeeper() {
	for {
		select {
		case <-n.ready:
			return
		case <-n.ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if err := n.refuseZooKeeper(); err != nil {
			n.cancel(err)
		}
	}
}
