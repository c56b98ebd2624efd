package node

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/api"
	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/wire"
)

func (n *Node) startController() (err error) {
	dir, err := n.metadataDir()
	if err != nil {
		return err
	}
	publicID, err := logdirs.PublicID(n.options.FS, n.config.MetadataLogDir)
	if err != nil {
		return err
	}
	users, err := n.readUsers()
	if err != nil {
		return err
	}
	// The server exists before the controller, which may dial it at once; it takes connections only afterwards.
	var service *api.Service
	started := make(chan struct{})
	n.controllerServer = wire.NewServer(func(c *wire.Conn) wire.Handler { <-started; return service.Accept(c) }, n.logger)
	defer close(started)
	n.controller, err = cluster.StartController(cluster.ControllerOptions{
		Node: n.config, Address: n.ControllerAddress(), Files: n.dirs.Files(),
		Gate: func(caller auth.Caller, req kmsg.Request, answer func() kmsg.Response) kmsg.Response {
			return service.Gate(caller, req, answer) // a request comes only through the service, so that exists by then
		},
		Dir: dir, FirstUsers: users, PublicID: publicID, ClusterID: n.dirs.ClusterID(), Adopt: n.dirs.Adopt,
		Dial: n.dialController, Logger: n.logger, Metrics: n.metrics, Fatal: n.cancel,
	})
	if err != nil {
		return err
	}
	n.users.controller.Store(n.controller)
	n.running.Go(n.keepUsers)
	service = api.NewService(api.ControllerRole, api.Parts{
		Node: n.config, Logger: n.logger, Authorizer: n.security.authorizer, Listeners: n.security.listeners, Controller: n.controller,
	}, n.metrics)
	n.controllerServer.SetDoor(service.Door(maxConnections()))
	for _, l := range n.listeners {
		if l.advertised.Controller {
			n.controllerServer.Listen(l.advertised.Name, l.socket)
		}
	}
	return nil
}
