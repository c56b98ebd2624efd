package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/protocol"
)

// joinPatience is how long add-controller waits for a controller that has just been started.
const joinPatience = 10 * time.Second

func voterCommand(command *cobra.Command, run func(*session) error) *cobra.Command {
	command.Args, command.RunE = cobra.NoArgs, tool(run)
	command.Flags().Bool("dry-run", false, "say what would be done")
	command.Flags().StringP("controller-directory-id", "d", "", "its directory's `id`; needed only if the quorum knows several")
	return command
}

func addControllerCommand() *cobra.Command {
	var id int32
	command := voterCommand(&cobra.Command{
		Use: "add-controller", Short: "Give a vote to a running controller",
		Example: `  klamm metadata-quorum add-controller --controller-id 4
  klamm metadata-quorum --command-config controller.properties add-controller`,
	}, func(s *session) error {
		if !s.has("controller-id") {
			return addControllerOfFile(s)
		}
		c, err := s.connect()
		if err != nil {
			return err
		}
		return addController(s, c, id, nil)
	})
	command.Flags().Int32VarP(&id, "controller-id", "i", 0, "the controller's `id`; without it, as Apache Kafka needs, --command-config is its server.properties")
	return command
}

func addControllerOfFile(s *session) error {
	if !s.has("command-config") {
		return s.require("controller-id")
	}
	properties, err := s.properties()
	if err != nil {
		return err
	}
	id, listeners, err := config.ControllerOf(s.stringFlag("command-config"))
	if err != nil {
		return fmt.Errorf("%w; or give --controller-id", err)
	}
	// The file is a node's. Only its keys for reaching a secured listener are a client's too.
	c, err := s.connectWith(client.Operator, slices.DeleteFunc(properties, func(p client.Property) bool {
		return p.FromFile && !client.IsForConnecting(p.Key)
	}))
	if err != nil {
		return err
	}
	return addController(s, c, id, listeners)
}

// addController needs no listeners for Klamm, which knows where a controller that has joined is.
func addController(s *session, c *client.Client, id int32, listeners []config.Listener) error {
	dir, err := s.directoryFlag()
	for deadline := time.Now().Add(joinPatience); err == nil && dir.IsZero(); {
		if dir, err = findObserver(s, c, id); err == nil && dir.IsZero() {
			if time.Now().After(deadline) {
				return fmt.Errorf("controller %d has not joined the quorum; start it, with the other controllers in its controller.quorum.bootstrap.servers", id)
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	if err != nil {
		return err
	}
	var endpoints []kmsg.AddRaftVoterRequestListener
	var texts []string
	for _, l := range listeners {
		endpoints = append(endpoints, kmsg.AddRaftVoterRequestListener{Name: l.Name, Host: l.Host, Port: uint16(l.Port)})
		texts = append(texts, endpointText(l.Name, l.Host, uint16(l.Port)))
	}
	verb := "DRY RUN of adding"
	if !s.has("dry-run") {
		if err := admin.AddVoter(s.ctx, c, id, dir, endpoints); err != nil {
			return fmt.Errorf("cannot add controller %d: %w", id, err)
		}
		verb = "Added"
	}
	s.printf("%s controller %d with directory id %s", verb, id, dir)
	if len(texts) > 0 {
		s.printf(" and endpoints: %s", strings.Join(texts, ", "))
	}
	s.printf("\n")
	return nil
}

// findObserver returns zero for a controller that is not there yet.
func findObserver(s *session, c *client.Client, id int32) (protocol.UUID, error) {
	q, err := admin.DescribeQuorum(s.ctx, c)
	if err != nil {
		return protocol.UUID{}, err
	}
	if slices.ContainsFunc(q.CurrentVoters, func(r admin.QuorumReplica) bool { return r.ReplicaID == id }) {
		return protocol.UUID{}, fmt.Errorf("controller %d is already a voter", id)
	}
	return admin.DirectoryOf(q.Observers, id)
}

func (s *session) directoryFlag() (protocol.UUID, error) {
	if !s.has("controller-directory-id") {
		return protocol.UUID{}, nil
	}
	dir, err := protocol.ParseUUID(s.stringFlag("controller-directory-id"))
	if err != nil {
		err = fmt.Errorf("--controller-directory-id: %w", err)
	}
	return dir, err
}

func removeControllerCommand() *cobra.Command {
	var id int32
	command := voterCommand(&cobra.Command{
		Use: "remove-controller", Short: "Take a controller's vote away", Example: "  klamm metadata-quorum remove-controller --controller-id 3",
	}, func(s *session) error { return removeController(s, id) })
	command.Flags().Int32VarP(&id, "controller-id", "i", 0, "the controller's `id`")
	command.Flags().Bool("unregister", false, "also have the cluster forget it")
	return command
}

func removeController(s *session, id int32) error {
	given, err := s.directoryFlag()
	if err := cmp.Or(s.require("controller-id"), err); err != nil {
		return err
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	dir := given
	if dir.IsZero() {
		q, err := admin.DescribeQuorum(s.ctx, c)
		if err == nil {
			dir, err = admin.DirectoryOf(q.CurrentVoters, id)
		}
		if err != nil {
			return err
		}
		if dir.IsZero() {
			return fmt.Errorf("no voter with a directory id has the id %d; see describe --status", id)
		}
	}
	removed, unregistered := "DRY RUN of removing", "DRY RUN of unregistering"
	if !s.has("dry-run") {
		if err := admin.RemoveVoter(s.ctx, c, id, dir); err != nil {
			return fmt.Errorf("cannot remove controller %d: %w", id, err)
		}
		removed, unregistered = "Removed", "Unregistered"
	}
	s.printf("%s KRaft controller %d with directory id %s\n", removed, id, dir)
	if !s.has("unregister") {
		return nil
	}
	if !s.has("dry-run") {
		if err := admin.UnregisterController(s.ctx, c, id); err != nil {
			return fmt.Errorf("cannot unregister controller %d: %w", id, err)
		}
	}
	s.printf("%s KRaft controller %d\n", unregistered, id)
	return nil
}
