package cluster

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/flow"
	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var showLogs = flag.Bool("logs", false, "show the nodes' logs")

const metadataDir = "/data/metadata"

// testCluster is controllers and members on loopback sockets, with disks in memory. Nodes advertise names that
// dial maps to the port of their present run, so that no test depends on getting a port back.
type testCluster struct {
	t        *testing.T
	ctx      context.Context
	settings map[string]string

	mu    sync.Mutex
	nodes map[int32]*testNode
	ports map[string]string
}

type testNode struct {
	id    int32
	roles string
	dir   protocol.UUID
	disk  *vfs.Mem
	cut   atomic.Bool

	mu         sync.Mutex
	clusterID  protocol.UUID
	cleanEpoch int64
	logEnd     int64
	applied    *metadata.Image
	onApply    func()

	server     *wire.Server
	controller *Controller
	member     *Member
	fatal      chan error
}

const (
	combined       = "broker,controller"
	brokerOnly     = "broker"
	controllerOnly = "controller"
)

func controllerAddress(id int32) string { return fmt.Sprintf("node%d.test:9093", id) }

// newCluster lists the given voters, and starts nothing.
func newCluster(t *testing.T, voters ...int32) *testCluster {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	var listed []string
	for _, id := range voters {
		listed = append(listed, fmt.Sprintf("%d@%s", id, controllerAddress(id)))
	}
	c := &testCluster{
		t: t, ctx: ctx, nodes: map[int32]*testNode{}, ports: map[string]string{},
		settings: map[string]string{"controller.quorum.voters": strings.Join(listed, ",")},
	}
	t.Cleanup(func() {
		for _, n := range c.nodes {
			c.kill(n)
			if len(n.fatal) > 0 {
				t.Errorf("node %d failed: %v", n.id, <-n.fatal)
			}
		}
	})
	return c
}

// startCombined starts the nodes and waits until all see all of them unfenced.
func (c *testCluster) startCombined(ids ...int32) {
	for _, id := range ids {
		c.add(id, combined)
	}
	c.awaitUnfenced(ids...)
}

func (c *testCluster) awaitUnfenced(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		must(c.t, c.nodes[id].member.Ready(c.ctx))
	}
	for _, id := range ids {
		for _, other := range ids {
			epoch := c.nodes[other].member.BrokerEpoch()
			c.await(c.nodes[id], func(image *metadata.Image) bool {
				return image.Broker(other).Active() && image.Broker(other).Epoch == epoch
			})
		}
	}
}

func (c *testCluster) add(id int32, roles string) *testNode {
	n := &testNode{id: id, roles: roles, dir: protocol.NewUUID(), disk: vfs.NewMem(), cleanEpoch: -1, fatal: make(chan error, 2)}
	c.mu.Lock()
	c.nodes[id] = n
	c.mu.Unlock()
	c.start(n)
	return n
}

func (c *testCluster) start(n *testNode) {
	c.t.Helper()
	must(c.t, c.tryStart(n))
}

func (c *testCluster) tryStart(n *testNode) error {
	brokerAddress := fmt.Sprintf("node%d.test:9092", n.id)
	listeners := map[string]string{brokerOnly: "PLAINTEXT://" + brokerAddress, controllerOnly: "CONTROLLER://" + controllerAddress(n.id)}
	listeners[combined] = listeners[brokerOnly] + "," + listeners[controllerOnly]
	settings := map[string]string{
		"node.id": fmt.Sprint(n.id), "process.roles": n.roles, "listeners": listeners[n.roles], "controller.listener.names": "CONTROLLER",
	}
	maps.Copy(settings, c.settings)
	node, err := config.Load(config.Sources{Settings: settings})
	if err != nil {
		return err
	}
	logger := slog.New(slog.DiscardHandler)
	if *showLogs {
		logger = slog.New(slog.NewTextHandler(os.Stderr, nil)).With("test", c.t.Name(), "node", n.id)
	}
	fatal := func(err error) { n.fatal <- err }
	clusterID := n.clusterID

	var local *string
	if node.IsController {
		local = new(controllerAddress(n.id))
		if n.controller, err = StartController(ControllerOptions{
			Node: node, Address: *local, Files: vfs.NewCache(n.disk, 16), Dir: metadataDir, ClusterID: clusterID,
			Adopt: n.adopt, Dial: c.dialer(n), Logger: logger, Fatal: fatal,
		}); err != nil {
			return err
		}
	}
	controller := n.controller
	n.server = wire.NewServer(func(*wire.Conn) wire.Handler { return handler{controller} }, slog.New(slog.DiscardHandler))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	n.server.Listen("CONTROLLER", listener)
	c.mu.Lock()
	c.ports[brokerAddress], c.ports[controllerAddress(n.id)] = listener.Addr().String(), listener.Addr().String()
	c.mu.Unlock()
	if node.IsBroker {
		n.applied = nil
		n.member, err = Join(MemberOptions{
			Node: node, Endpoints: []metadata.Endpoint{{Listener: "PLAINTEXT", Protocol: "PLAINTEXT", Host: fmt.Sprintf("node%d.test", n.id), Port: 9092}},
			Dirs: []protocol.UUID{n.dir}, ClusterID: clusterID, Adopt: n.adopt, CleanBrokerEpoch: n.cleanEpoch,
			LocalController: local, Dial: c.dialer(n), Local: &testBroker{c.t, n}, Logger: logger, Fatal: fatal,
		})
		n.cleanEpoch = -1
	}
	return err
}

// kill is a power cut whose machine is back at once: ports refuse, and what was not synced is gone.
func (c *testCluster) kill(n *testNode) {
	if n.server == nil {
		return
	}
	c.mu.Lock()
	delete(c.ports, fmt.Sprintf("node%d.test:9092", n.id))
	delete(c.ports, controllerAddress(n.id))
	c.mu.Unlock()
	if n.member != nil {
		must(c.t, n.member.Close())
	}
	n.server.Close()
	n.disk.SetFault(nil)
	disk := n.disk.Crash(uint64(n.id))
	if n.controller != nil {
		_ = n.controller.Close() // a test may have broken the disk
	}
	n.disk, n.server, n.controller, n.member = disk, nil, nil, nil
}

func (c *testCluster) stop(n *testNode) {
	must(c.t, n.member.HandOver(c.ctx))
	if n.cleanEpoch = n.member.BrokerEpoch(); n.controller != nil {
		n.controller.StepDown()
	}
	c.kill(n)
}

func (n *testNode) wipe() {
	n.disk, n.dir, n.clusterID = vfs.NewMem(), protocol.NewUUID(), protocol.UUID{}
}

func (n *testNode) adopt(id protocol.UUID) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.clusterID = id
	return nil
}

// testBroker checks the promises of Local.
type testBroker struct {
	t *testing.T
	n *testNode
}

func (b *testBroker) Apply(delta *metadata.Delta) {
	b.n.mu.Lock()
	previous, onApply := b.n.applied, b.n.onApply
	b.n.applied = delta.After
	b.n.mu.Unlock()
	if previous == nil && (delta.Before.Index() != 0 || !delta.After.Broker(b.n.id).Fenced) {
		b.t.Errorf("node %d: the first delta does not lead from nothing to its fenced registration", b.n.id)
	}
	if previous != nil && (delta.Before != previous || delta.After.Index() <= previous.Index()) {
		b.t.Errorf("node %d: a delta does not follow from the one before", b.n.id)
	}
	if onApply != nil {
		onApply()
	}
}

func (b *testBroker) LogEnd(protocol.PartitionID) (int32, int64, bool) { return 0, b.n.logEnd, true }

type handler struct{ controller *Controller }

func (h handler) Route(key int16) (wire.Route, bool) {
	for _, api := range PrivateAPIs {
		if api.Key == key {
			return wire.Route{MaxFrameBytes: api.MaxFrameBytes}, h.controller != nil
		}
	}
	return wire.Route{}, false
}

func (h handler) Serve(call *wire.Call) error {
	req, err := call.Decode()
	if err != nil {
		return err
	}
	resp, err := h.controller.Serve(call.Conn, req)
	if err != nil {
		return err
	}
	return call.Reply(resp)
}

func (c *testCluster) dialer(from *testNode) wire.Dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		var id int32
		_, _ = fmt.Sscanf(address, "node%d.test", &id)
		c.mu.Lock()
		port, to := c.ports[address], c.nodes[id]
		c.mu.Unlock()
		severed := func() bool { return to != nil && from != to && (from.cut.Load() || to.cut.Load()) }
		if severed() {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		if port == "" {
			return nil, syscall.ECONNREFUSED
		}
		conn, err := wire.DialTCP(ctx, port)
		if err != nil {
			return nil, err
		}
		return &severable{conn, severed}, nil
	}
}

// severable drops its bytes, both ways and without a word, while either end is cut off.
type severable struct {
	net.Conn
	severed func() bool
}

func (s *severable) Write(p []byte) (int, error) {
	if s.severed() {
		return len(p), nil
	}
	return s.Conn.Write(p)
}

func (s *severable) Read(p []byte) (int, error) {
	for {
		if n, err := s.Conn.Read(p); err != nil || !s.severed() {
			return n, err
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await waits until the node's broker has applied an image that satisfies done.
func (c *testCluster) await(n *testNode, done func(*metadata.Image) bool) *metadata.Image {
	c.t.Helper()
	var image *metadata.Image
	must(c.t, n.member.AwaitImage(c.ctx, func(now *metadata.Image) bool { image = now; return done(now) }))
	return image
}

// active returns the active controller, and one of the other running nodes.
func (c *testCluster) active() (active, other *testNode) {
	c.t.Helper()
	for _, n := range c.nodes {
		if n.member != nil && !n.cut.Load() {
			other = n
		}
	}
	active = c.nodes[c.describeQuorum(other).LeaderID]
	for _, n := range c.nodes {
		if n.member != nil && n != active {
			other = n
		}
	}
	return active, other
}

func forward[R kmsg.Response](c *testCluster, via *testNode, req kmsg.Request) R {
	c.t.Helper()
	req.SetVersion(req.MaxVersion())
	resp, err := via.member.Forward(c.ctx, req)
	must(c.t, err)
	return resp.(R)
}

func (c *testCluster) describeQuorum(via *testNode) kmsg.DescribeQuorumResponseTopicPartition {
	c.t.Helper()
	return forward[*kmsg.DescribeQuorumResponse](c, via, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}).Topics[0].Partitions[0]
}

// awaitQuorum asks until done is satisfied: a change of members reaches no broker's image.
func (c *testCluster) awaitQuorum(via *testNode, done func(kmsg.DescribeQuorumResponseTopicPartition) bool) kmsg.DescribeQuorumResponseTopicPartition {
	c.t.Helper()
	for {
		if quorum := c.describeQuorum(via); done(quorum) {
			return quorum
		}
		flow.Pause(c.ctx, 10*time.Millisecond)
	}
}

func (c *testCluster) createTopic(via *testNode, name string, partitions int32, factor int16) {
	c.t.Helper()
	resp := forward[*kmsg.CreateTopicsResponse](c, via, &kmsg.CreateTopicsRequest{
		Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}},
	})
	if result := resp.Topics[0]; result.ErrorCode != 0 {
		c.t.Fatalf("creating %s: %s", name, *result.ErrorMessage)
	}
}

// ledWithout reports whether every partition has a leader other than the given broker.
func ledWithout(id int32) func(*metadata.Image) bool {
	return func(image *metadata.Image) bool {
		for t := range image.Topics() {
			for _, p := range t.Partitions() {
				if p.Leader == id || p.Leader == metadata.NoLeader {
					return false
				}
			}
		}
		return true
	}
}
