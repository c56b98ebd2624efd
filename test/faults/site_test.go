//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/cluster"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	voters             = 3
	internalPartitions = 3
	// requestTimeout bounds the requests that the harness sends by itself.
	requestTimeout = time.Second
)

// hurried are settings under which a second holds elections, rolls, compaction and a scrub.
var hurried = map[string]string{
	"broker.heartbeat.interval.ms": "100", "broker.session.timeout.ms": "600", "controller.quorum.election.timeout.ms": "200",
	"replica.lag.time.max.ms": "500", "replica.fetch.wait.max.ms": "200", "replica.fetch.backoff.ms": "100", "replica.socket.timeout.ms": "1500",
	"log.flush.interval.ms": "500", "log.cleaner.backoff.ms": "200", "log.scrub.interval.ms": "3000", "log.scrub.bytes.per.second": "100000000",
	"metadata.log.max.record.bytes.between.snapshots": "16384", "auto.create.topics.enable": "false",
	"offsets.topic.num.partitions": fmt.Sprint(internalPartitions), "offsets.commit.timeout.ms": "1000",
	"transaction.state.log.num.partitions":                        fmt.Sprint(internalPartitions),
	"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000", "group.min.session.timeout.ms": "100",
	"group.consumer.session.timeout.ms": "1500", "group.consumer.min.session.timeout.ms": "100", "group.consumer.assignment.interval.ms": "100",
	"group.consumer.heartbeat.interval.ms": "200", "group.consumer.min.heartbeat.interval.ms": "100",
}

// site is a cluster: three combined nodes, and any more that are only brokers.
type site struct {
	nodes     []*node
	processes *rig.Processes
	network   *network
	// last is the latest that was seen of it.
	last atomic.Pointer[view]
}

// view is a site as its active controller has it.
type view struct {
	*metadata.Image
	quorum kmsg.DescribeQuorumResponseTopicPartition
}

func newSite(binary, dir string, network *network, idBase, size int) (s *site, err error) {
	specs := slices.Repeat([]rig.NodeSpec{{Roles: "broker", Properties: hurried, IDBase: idBase}}, size)
	for i := range voters {
		specs[i].Roles = "broker,controller"
	}
	s = &site{network: network}
	if s.processes, err = rig.NewProcesses(rig.Klamm(binary), dir, specs); err != nil {
		return nil, err
	}
	var quorum []string
	for _, p := range s.processes.Nodes {
		n := &node{Process: p, site: s, gateFor: map[string]string{p.Address: s.reserve(&err)}}
		p.Properties["advertised.listeners"] = "PLAINTEXT://" + n.gateFor[p.Address]
		if p.ControllerAddress != "" {
			n.gateFor[p.ControllerAddress] = s.reserve(&err)
			p.Properties["advertised.listeners"] += ",CONTROLLER://" + n.gateFor[p.ControllerAddress]
			quorum = append(quorum, fmt.Sprintf("%d@%s", p.ID, n.gateFor[p.ControllerAddress]))
		}
		err = errors.Join(err, os.Mkdir(p.DataDir(), 0o750))
		n.hasOwnDisk = syscall.Mount("klamm", p.DataDir(), "tmpfs", 0, "size=64m") == nil
		s.nodes = append(s.nodes, n)
	}
	for _, n := range s.nodes {
		n.Properties["controller.quorum.voters"] = strings.Join(quorum, ",")
		err = errors.Join(err, n.start())
	}
	if err != nil {
		s.close()
	}
	return s, err
}

func (s *site) reserve(failure *error) string {
	address, err := s.processes.Reserve()
	*failure = errors.Join(*failure, err)
	return address
}

// close kills the nodes, and leaves a copy of their data beside their logs.
func (s *site) close() {
	for _, n := range s.nodes {
		n.stop(n.Kill)
	}
	for _, n := range s.nodes {
		if n.hasOwnDisk {
			_ = os.CopyFS(n.DataDir()+".kept", os.DirFS(n.DataDir()))
			_ = syscall.Unmount(n.DataDir(), syscall.MNT_DETACH)
		}
	}
	s.processes.Close()
}

func (s *site) node(id int32) *node { return s.nodes[int(id)-s.nodes[0].ID] }

// controller returns the node that was last seen to be the active one.
func (s *site) controller() *node { return s.node(s.last.Load().quorum.LeaderID) }

func (s *site) gates() (addresses []string) {
	for _, n := range s.nodes {
		addresses = append(addresses, n.gateFor[n.Address])
	}
	return addresses
}

// look asks the controllers in turn, from the one that was last active.
func (s *site) look(ctx context.Context) (v *view, err error) {
	first := 0
	if last := s.last.Load(); last != nil {
		first = int(last.quorum.LeaderID) - s.nodes[0].ID
	}
	for i := range voters {
		if v, err = direct(ctx, s.nodes[(first+i)%voters].ControllerAddress, requestTimeout, describe); err == nil {
			s.last.Store(v)
			return v, nil
		}
	}
	return nil, fmt.Errorf("no controller is active beside %v: %w", s.nodes[0], err)
}

func describe(ctx context.Context, controller *wire.Client) (*view, error) {
	resp, err := (&kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}).RequestWith(ctx, controller)
	if err != nil {
		return nil, err
	}
	if resp.ErrorCode != 0 || len(resp.Topics) == 0 || resp.Topics[0].Partitions[0].ErrorCode != 0 {
		return nil, errors.New("it does not lead")
	}
	backup, err := cluster.FetchBackup(ctx, controller)
	if err != nil {
		return nil, err
	}
	image, err := cluster.ReadBackup(backup)
	return &view{image, resp.Topics[0].Partitions[0]}, err
}

// checkWhole returns nil if every node serves, and every voter and replica has caught up.
func (s *site) checkWhole(ctx context.Context) error {
	v, err := s.look(ctx)
	if err != nil {
		return err
	}
	for i, n := range s.nodes {
		if b := v.Broker(int32(n.ID)); !b.Active() || b.Epoch <= n.formerEpoch.Load() {
			return fmt.Errorf("%v is not active", n)
		}
		votes := func(voter kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool {
			return int(voter.ReplicaID) == n.ID && protocol.UUID(voter.ReplicaDirectoryID) != n.formerDir.Load() && voter.LogEndOffset >= v.quorum.HighWatermark
		}
		if i < voters && (len(v.quorum.CurrentVoters) != voters || !slices.ContainsFunc(v.quorum.CurrentVoters, votes)) {
			return fmt.Errorf("%v is no voter that keeps up: %+v", n, v.quorum)
		}
	}
	for topic := range v.Topics() {
		for i, p := range topic.Partitions() {
			if len(p.ISR) != len(p.Replicas) || p.Reassigning() {
				return fmt.Errorf("%s-%d is %+v", topic.Name, i, *p)
			}
		}
	}
	return nil
}
