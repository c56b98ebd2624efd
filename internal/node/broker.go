package node

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/api"
	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/controller"
	"github.com/klamm-io/klamm/internal/link"
	"github.com/klamm-io/klamm/internal/logdirs"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/monitor"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/replica"
	"github.com/klamm-io/klamm/internal/upkeep"
	"github.com/klamm-io/klamm/internal/wire"
)

// broker is the parts of the broker role.
type broker struct {
	logger       *slog.Logger
	member       *cluster.Member
	replicas     *replica.Set
	groups       *api.Groups
	transactions *api.Transactions
	upkeep       *upkeep.Upkeep
	links        *link.Links
	monitor      *monitor.Monitor
	server       *wire.Server

	// hasApplied is set once the logs have been used under this run's registration.
	hasApplied atomic.Bool
	// cleanEpoch is the broker epoch that a clean stop vouches for.
	cleanEpoch int64
}

func (n *Node) startBroker() (err error) {
	b := &broker{logger: n.logger, cleanEpoch: n.dirs.CleanBrokerEpoch()}
	b.replicas = replica.NewSet(replica.Options{
		Node: n.config, Dirs: n.dirs, Dial: n.dialBroker, Logger: n.logger, Metrics: n.metrics,
		OnLead: b.lead, OnResign: b.resign,
	})
	n.security.replicas.Store(b.replicas)
	b.groups = api.NewGroups(api.GroupsOptions{Image: b.replicas.Image, Settings: b.replicas.Settings, Logger: n.logger, Metrics: n.metrics})
	b.transactions = api.NewTransactions(api.TransactionsOptions{
		NodeID: n.config.ID, Replicas: b.replicas, Groups: b.groups, Dial: n.dialBroker, Logger: n.logger, Metrics: n.metrics,
	})
	b.links = link.New(link.Options{
		NodeID: n.config.ID, Replicas: b.replicas, Groups: b.groups, Dial: n.dialBroker, Connect: n.options.Dial, Logger: n.logger, Metrics: n.metrics,
	})
	b.upkeep = upkeep.New(upkeep.Options{
		NodeID: n.config.ID, Replicas: b.replicas, Dirs: n.dirs, Dial: n.dialBroker, Copied: b.links.Copied, Logger: n.logger, Metrics: n.metrics,
	})

	dataDirs := slices.DeleteFunc(slices.Clone(n.dirs.Dirs()), func(dir *logdirs.Dir) bool {
		return !slices.ContainsFunc(n.config.LogDirs, func(path string) bool { return samePath(path, dir.Path()) })
	})
	if b.member, err = cluster.Join(n.memberOptions(b, dataDirs)); err != nil {
		b.transactions.Close()
		b.groups.Close()
		return err
	}
	b.replicas.Connect(b.member)
	b.links.Start(b.member)
	b.upkeep.Start(b.member)
	b.transactions.Reconcile(b.member.EnsureInternalTopic)
	b.monitor = monitor.Start(monitor.Options{NodeID: n.config.ID, Replicas: b.replicas, Commits: b.groups.Commits, Dial: n.dialBroker, Metrics: n.metrics})
	service := api.NewService(api.BrokerRole, api.Parts{
		Authorizer: n.security.authorizer, Listeners: n.security.listeners, CheckTLS: n.checkTLS,
		Node: n.config, Logger: n.logger, Member: b.member, Replicas: b.replicas, DataDirs: dataDirs, Groups: b.groups,
		Transactions: b.transactions, Upkeep: b.upkeep, Links: b.links, Monitor: b.monitor,
	}, n.metrics)
	b.server = wire.NewServer(service.Accept, n.logger)
	b.server.SetDoor(service.Door(maxConnections()))
	n.broker = b
	n.running.Go(func() {
		for {
			select {
			case dir := <-n.failedDirs:
				b.member.ReportFailedDir(dir)
			case <-n.ctx.Done():
				return
			}
		}
	})
	return nil
}

func (n *Node) memberOptions(b *broker, dataDirs []*logdirs.Dir) cluster.MemberOptions {
	options := cluster.MemberOptions{
		Node: n.config, ClusterID: n.dirs.ClusterID(), Adopt: n.dirs.Adopt,
		CleanBrokerEpoch: n.dirs.CleanBrokerEpoch(), Lost: n.dirs.Lost(),
		Dial: n.dialController, Local: b, Logger: n.logger, Metrics: n.metrics, Fatal: n.cancel,
	}
	if n.config.IsController {
		options.LocalController = new(n.ControllerAddress())
	}
	for _, stored := range n.dirs.Stored() {
		if !stored.IsListed {
			options.Found = append(options.Found, controller.Placed{Replica: stored.ID, Dir: stored.DirID})
		}
	}
	for _, dir := range dataDirs {
		if dir.Err() == nil {
			options.Dirs = append(options.Dirs, dir.ID())
		} else {
			options.FailedDirs = true
		}
	}
	for _, l := range n.listeners {
		if a := l.advertised; !a.Controller {
			options.Endpoints = append(options.Endpoints, metadata.Endpoint{Listener: a.Name, Protocol: a.Protocol, Host: a.Host, Port: int32(a.Port)})
		}
	}
	return options
}

// Apply passes a change of the metadata to the parts that act on it.
func (b *broker) Apply(delta *metadata.Delta) {
	b.hasApplied.Store(true)
	b.groups.Apply(delta) // first, so that a coordinator that this delta starts does not act on an old deletion
	b.links.Apply(delta)
	b.replicas.Apply(delta)
	b.upkeep.Apply(delta)
}

// LogEnd reports on a replica for the controller.
func (b *broker) LogEnd(id protocol.PartitionID) (lastEpoch int32, endOffset int64, ok bool) {
	return b.replicas.LogEnd(id)
}

func (b *broker) lead(p *replica.Partition, leaderEpoch int32) {
	switch p.Name().Topic {
	case protocol.OffsetsTopic:
		b.groups.Lead(p.Name().Partition, p, leaderEpoch)
	case protocol.TransactionTopic:
		b.transactions.Lead(p.Name().Partition, p, leaderEpoch)
	}
}

func (b *broker) resign(p *replica.Partition) {
	switch p.Name().Topic {
	case protocol.OffsetsTopic:
		b.groups.Resign(p.Name().Partition)
	case protocol.TransactionTopic:
		b.transactions.Resign(p.Name().Partition)
	}
}

// serve starts taking requests. Until then, connections wait in the listeners' backlogs.
func (b *broker) serve(listeners []boundListener) {
	for _, l := range listeners {
		if !l.advertised.Controller {
			b.server.Listen(l.advertised.Name, l.socket)
		}
	}
}

func (b *broker) handOver(ctx context.Context) {
	// After a fault the member has ended with ctx, and the fault is the cause to report.
	if ctx.Err() != nil || !b.hasApplied.Load() || !b.replicas.Settings().Bool("controlled.shutdown.enable") {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	if err := b.member.HandOver(ctx); err != nil {
		b.logger.Warn("stopping without handing over leadership", "cause", err)
	}
}

// stop closes the port before the control connection: the controller takes the two together for a dead broker.
func (b *broker) stop(listeners []boundListener) error {
	b.server.Close()
	for _, l := range listeners {
		if !l.advertised.Controller {
			l.socket.Close()
		}
	}
	b.monitor.Close()
	b.upkeep.Close()
	b.links.Close()
	err := b.member.Close()
	b.transactions.Close()
	b.groups.Close()
	b.replicas.Close()
	// A run that never got to use the logs leaves them as clean, or as unclean, as it found them.
	if b.hasApplied.Load() {
		b.cleanEpoch = b.member.BrokerEpoch()
	}
	return err
}

// Replicas returns the partitions that a broker holds.
func (n *Node) Replicas() *replica.Set { return n.broker.replicas }

// Durability says, for a person, what an acks=all reply means on a topic that does not choose for itself.
func (n *Node) Durability() string {
	settings := n.broker.replicas.Settings()
	if settings.Int64("log.flush.interval.messages") <= 1 {
		return "acks=all waits until every in-sync replica has synced the records to disk"
	}
	return fmt.Sprintf("acks=all waits until every in-sync replica has written the records; disks are synced every %v",
		settings.Duration("log.flush.interval.ms"))
}

// handOverTimeout is how long a stopping broker tries to give its leadership away. The quorum may be down.
const handOverTimeout = 5 * time.Second
