package cli

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

const defaultServer = "localhost:9092"

// operatorNote annotates the --bootstrap-server of a tool that connects as client.Operator.
const operatorNote = "operator"

// connectionFlags declares the flags that say how to reach a cluster. A command with subcommands passes its
// persistent flags.
func connectionFlags(flags *pflag.FlagSet, role client.Role) {
	flags.String("bootstrap-server", "", "brokers to start from, as `host:port,...`; else $KLAMM_BOOTSTRAP_SERVER or "+defaultServer)
	flags.String("command-config", "", "a `file` of client properties, such as security.protocol")
	flags.StringArray("command-property", nil, "a client property, as `key=value`; may be repeated")
	switch role {
	case client.Operator:
		annotate(flags.Lookup("bootstrap-server"), operatorNote)
		fallthrough
	case client.Admin:
		flags.String("zookeeper", "", "deprecated: a Klamm controller's `host:port`, which names the brokers")
		annotate(flags.Lookup("zookeeper"), commonNote)
		alsoSpelled(flags, "command-config", "admin.config")
	case client.Producer:
		alsoSpelled(flags, "bootstrap-server", "broker-list")
		alsoSpelled(flags, "command-config", "producer.config")
		alsoSpelled(flags, "command-property", "producer-property", "producer-props")
	case client.Consumer:
		alsoSpelled(flags, "bootstrap-server", "broker-list")
		alsoSpelled(flags, "command-config", "consumer.config")
		alsoSpelled(flags, "command-property", "consumer-property")
		refuse(flags, "zookeeper", "a consumer needs a broker's address; give --bootstrap-server")
	}
	for _, name := range []string{"bootstrap-server", "command-config", "command-property"} {
		annotate(flags.Lookup(name), commonNote)
	}
}

// controllerFlag declares --bootstrap-controller, with which every request goes to the active controller.
func controllerFlag(flags *pflag.FlagSet) {
	flags.String("bootstrap-controller", "", "controllers to ask instead of brokers, as `host:port,...`")
	annotate(flags.Lookup("bootstrap-controller"), commonNote)
}

// properties returns the client's properties: the file's, then the command line's.
func (s *session) properties() (client.Properties, error) {
	pairs := s.command.Flags().Lookup("command-property").Value.(pflag.SliceValue).GetSlice()
	properties, err := client.Read(s.stringFlag("command-config"), "--command-property", pairs)
	if err != nil {
		return nil, err
	}
	properties.SetDefault("bootstrap.servers", cmp.Or(os.Getenv("KLAMM_BOOTSTRAP_SERVER"), defaultServer))
	flag, err := s.atMostOne("bootstrap-server", "bootstrap-controller", "zookeeper")
	if flag != "" {
		properties.Set("bootstrap.controllers", "", "--"+flag) // or a file's would win over the flag
	}
	switch address := s.stringFlag(flag); flag {
	case "bootstrap-server":
		properties.Set("bootstrap.servers", address, "--"+flag)
	case "bootstrap-controller":
		properties.Set("bootstrap.controllers", address, "--"+flag)
	case "zookeeper":
		s.noticef("--zookeeper is deprecated: give a broker's address with --bootstrap-server")
		address, _, _ = strings.Cut(address, "/")
		properties.Set("bootstrap.servers", address, "--"+flag)
	}
	return properties, err
}

// connect returns an admin client, which the session closes.
func (s *session) connect() (*client.Client, error) {
	if hasNote(s.command.Flags().Lookup("bootstrap-server"), operatorNote) {
		return s.connectAs(client.Operator)
	}
	return s.connectAs(client.Admin)
}

func (s *session) connectAs(role client.Role) (*client.Client, error) {
	properties, err := s.properties()
	if err != nil {
		return nil, err
	}
	return s.connectWith(role, properties)
}

func (s *session) connectWith(role client.Role, properties client.Properties) (*client.Client, error) {
	if role == client.Producer || role == client.Consumer {
		collectLessOften()
	}
	properties.SetDefault("client.id", s.command.Name())
	c, err := client.Connect(s.ctx, role, properties, s.notice)
	if err == nil {
		s.clients = append(s.clients, c)
	}
	return c, err
}

// connectWithTopics returns an admin client and the cluster's topics.
func (s *session) connectWithTopics() (*client.Client, admin.Topics, error) {
	c, err := s.connect()
	if err != nil {
		return nil, nil, err
	}
	topics, err := admin.ListTopics(s.ctx, c)
	return c, topics, err
}

// completeFromCluster has the shell complete a flag with names that the cluster gives.
func completeFromCluster(command *cobra.Command, flag string, list func(context.Context, *client.Client) ([]string, error)) {
	_ = command.RegisterFlagCompletionFunc(flag, func(command *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if c, err := (&session{ctx: ctx, command: command}).connect(); err == nil {
			defer c.Close()
			names, _ = list(ctx, c)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	})
}

func topicNames(ctx context.Context, c *client.Client) ([]string, error) {
	topics, err := admin.ListTopics(ctx, c)
	return topics.Names(), err
}
