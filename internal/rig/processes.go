// Package rig is for tests only: clusters of real processes, and a bare client for sending exactly one request.
package rig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/wire"
)

// Program is a broker that starts from a server.properties.
type Program struct {
	Name string
	// Format, if set, prepares an empty data directory.
	Format func(propertiesFile string) *exec.Cmd
	Server func(propertiesFile string) *exec.Cmd
}

// Klamm returns the Program for a built klamm binary.
func Klamm(binary string) Program {
	return Program{Name: "Klamm", Server: func(file string) *exec.Cmd { return exec.Command(binary, "server", file) }}
}

// SourceDir returns the root of Klamm's module.
func SourceDir() (string, error) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/klamm-io/klamm").Output()
	if err != nil {
		return "", fmt.Errorf("finding the klamm module: %w", err)
	}
	return strings.TrimSpace(string(module)), nil
}

// BuildKlamm builds the klamm command into dir, with further flags of go build, and returns its path.
func BuildKlamm(dir string, flags ...string) (string, error) {
	// It is built in its own module, with the versions that users get, whichever module the test is in.
	module, err := SourceDir()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "klamm")
	args := slices.Concat([]string{"build", "-C", module, "-o", binary}, flags, []string{"./cmd/klamm"})
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building klamm: %w\n%s", err, out)
	}
	return binary, nil
}

// NodeSpec describes one process.
type NodeSpec struct {
	Roles      string // process.roles
	Properties map[string]string
	// IDBase is added to its place in the cluster to give its node.id.
	IDBase int
}

// Combined describes n nodes that are brokers and controllers.
func Combined(n int, properties map[string]string) []NodeSpec {
	return slices.Repeat([]NodeSpec{{Roles: "broker,controller", Properties: properties}}, n)
}

// Processes is a cluster of processes on 127.0.0.1, with the ids 1 to n.
type Processes struct {
	Nodes    []*Process
	releases []func()
}

// Process is one node. Its fields may be changed while it is stopped.
type Process struct {
	ID                int
	Address           string // for clients; "" for a controller alone
	ControllerAddress string
	Dir               string // holds server.properties, server.log and data/
	Properties        map[string]string

	program Program
	cmd     *exec.Cmd
	exited  chan struct{}
}

// NewProcesses lays out a cluster under dir, and starts nothing.
func NewProcesses(program Program, dir string, specs []NodeSpec) (*Processes, error) {
	c := &Processes{}
	var voters []string
	for i, spec := range specs {
		p := &Process{ID: spec.IDBase + i + 1, Dir: filepath.Join(dir, "node-"+strconv.Itoa(i+1)), program: program}
		var listeners []string
		var brokerErr, controllerErr error
		if strings.Contains(spec.Roles, "broker") {
			p.Address, brokerErr = c.Reserve()
			listeners = append(listeners, "PLAINTEXT://"+p.Address)
		}
		if strings.Contains(spec.Roles, "controller") {
			p.ControllerAddress, controllerErr = c.Reserve()
			listeners = append(listeners, "CONTROLLER://"+p.ControllerAddress)
			voters = append(voters, fmt.Sprintf("%d@%s", p.ID, p.ControllerAddress))
		}
		if err := errors.Join(brokerErr, controllerErr, os.MkdirAll(p.Dir, 0o750)); err != nil {
			c.Close()
			return nil, err
		}
		p.Properties = map[string]string{
			"node.id": strconv.Itoa(p.ID), "process.roles": spec.Roles, "log.dirs": p.DataDir(),
			"listeners": strings.Join(listeners, ","), "controller.listener.names": "CONTROLLER",
		}
		c.Nodes = append(c.Nodes, p)
	}
	for i, p := range c.Nodes {
		p.Properties["controller.quorum.voters"] = strings.Join(voters, ",")
		maps.Copy(p.Properties, specs[i].Properties)
	}
	return c, nil
}

// Reserve returns an address on loopback that is kept free until Close.
func (c *Processes) Reserve() (string, error) {
	port, release, err := node.ReservePort()
	if err == nil {
		c.releases = append(c.releases, release)
	}
	return "127.0.0.1:" + strconv.Itoa(port), err
}

// Node returns the process with an id, less its IDBase.
func (c *Processes) Node(id int) *Process { return c.Nodes[id-1] }

// Addrs returns the addresses of the brokers.
func (c *Processes) Addrs() (addresses []string) {
	for _, p := range c.Nodes {
		if p.Address != "" {
			addresses = append(addresses, p.Address)
		}
	}
	return addresses
}

// Start starts the nodes with these ids, or with none given all, and waits until they serve.
func (c *Processes) Start(ctx context.Context, ids ...int) error {
	nodes := slices.DeleteFunc(slices.Clone(c.Nodes), func(p *Process) bool { return len(ids) > 0 && !slices.Contains(ids, p.ID) })
	for _, p := range nodes {
		if err := p.Launch(); err != nil {
			return err
		}
	}
	for _, p := range nodes {
		if err := p.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close kills every process and gives up the ports.
func (c *Processes) Close() {
	for _, p := range c.Nodes {
		p.Kill()
	}
	for _, release := range c.releases {
		release()
	}
	c.releases = nil
}

// DataDir returns the node's log.dirs.
func (p *Process) DataDir() string { return filepath.Join(p.Dir, "data") }

// PropertiesFile returns the path of the file that the node starts from.
func (p *Process) PropertiesFile() string { return filepath.Join(p.Dir, "server.properties") }

// Output returns all that the node has printed, in all its runs.
func (p *Process) Output() string {
	out, _ := os.ReadFile(filepath.Join(p.Dir, "server.log"))
	return string(out)
}

// PID returns the id of the running process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Prepare writes the node's file, and formats a new data directory. A property whose value is "" is left out.
// It has no HTTP listener unless a property gives it one.
func (p *Process) Prepare() error {
	var file strings.Builder
	file.WriteString("http.listener=\n")
	for _, key := range slices.Sorted(maps.Keys(p.Properties)) {
		if value := p.Properties[key]; value != "" {
			fmt.Fprintf(&file, "%s=%s\n", key, strings.ReplaceAll(value, `\`, `\\`))
		}
	}
	if err := os.WriteFile(p.PropertiesFile(), []byte(file.String()), 0o600); err != nil {
		return err
	}
	if _, err := os.Stat(p.DataDir()); err != nil && p.program.Format != nil {
		if out, err := p.program.Format(p.PropertiesFile()).CombinedOutput(); err != nil {
			return fmt.Errorf("formatting node %d: %w\n%s", p.ID, err, out)
		}
	}
	return nil
}

// Launch prepares and starts the process, and does not wait for it to serve.
func (p *Process) Launch() error {
	if err := p.Prepare(); err != nil {
		return err
	}
	output, err := os.OpenFile(filepath.Join(p.Dir, "server.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd, exited := p.program.Server(p.PropertiesFile()), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, output, output
	DieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the status is in cmd.ProcessState
		close(exited)
	}()
	return nil
}

// AwaitReady waits until a broker lists itself in its metadata, or a controller answers.
func (p *Process) AwaitReady(ctx context.Context) error {
	var probe kmsg.Request = &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
	address := p.Address
	if address == "" {
		probe, address = kmsg.NewPtrApiVersionsRequest(), p.ControllerAddress
	}
	client := wire.NewClient(wire.DialTCP, address, "rig")
	defer client.Close()
	for {
		resp, err := client.Request(ctx, probe)
		described, isBroker := resp.(*kmsg.MetadataResponse)
		isSelf := func(b kmsg.MetadataResponseBroker) bool { return int(b.NodeID) == p.ID }
		if err == nil && (!isBroker || slices.ContainsFunc(described.Brokers, isSelf)) {
			return nil
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-p.exited:
			return fmt.Errorf("%s node %d exited:\n%s", p.program.Name, p.ID, p.Output())
		case <-ctx.Done():
			return fmt.Errorf("%s node %d does not serve: %w\n%s", p.program.Name, p.ID, ctx.Err(), p.Output())
		}
	}
}

// HasExited reports whether the process that was last launched has ended.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Kill is kill -9. It waits for the process to be gone, and does nothing to one that is.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// Terminate sends SIGTERM, waits for the process to exit, and returns its status.
func (p *Process) Terminate() int {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the process to exit, and returns its status.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}
