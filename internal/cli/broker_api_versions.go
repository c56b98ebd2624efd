package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/client"
)

func brokerAPIVersionsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "broker-api-versions",
		Short:   "List the live brokers, with the requests and versions that each serves",
		Example: `  klamm broker-api-versions | grep id:`,
		Args:    cobra.NoArgs,
		RunE:    tool(brokerAPIVersions),
	}
	connectionFlags(command.Flags(), client.Operator)
	jsonFlag(command.Flags())
	return command
}

type brokerAPIs struct {
	admin.Broker
	APIs []apiRange `json:"apis"`
}

type apiRange struct {
	Key        int16  `json:"key"`
	Name       string `json:"name"`
	MinVersion int16  `json:"minVersion"`
	MaxVersion int16  `json:"maxVersion"`
}

// kafkaSpelling turns kmsg's names of requests into Kafka's.
var kafkaSpelling = strings.NewReplacer("SASL", "Sasl", "ACL", "Acl", "SCRAM", "Scram", "ID", "Id", "PartitionAssignments", "PartitionReassignments", "Unknown", "UNKNOWN")

func brokerAPIVersions(s *session) error {
	c, err := s.connect()
	if err != nil {
		return err
	}
	live, err := admin.Brokers(s.ctx, c)
	brokers, failures := []brokerAPIs{}, []error{err}
	for _, b := range live {
		resp, err := client.AskVersions(s.ctx, c.Broker(int(b.NodeID)))
		if err != nil {
			failures = append(failures, fmt.Errorf("broker %d: %w", b.NodeID, err))
			continue
		}
		brokers = append(brokers, newBrokerAPIs(b.NodeID, b.Host, b.Port, b.Rack, resp))
	}
	return errors.Join(append(failures, s.printAPIs(brokers))...)
}

func newBrokerAPIs(id int32, host string, port int32, rack *string, versions *kmsg.ApiVersionsResponse) brokerAPIs {
	broker := brokerAPIs{Broker: admin.Broker{ID: id, Host: host, Port: port, Rack: orDefault(rack, "")}}
	for _, k := range versions.ApiKeys {
		broker.APIs = append(broker.APIs, apiRange{k.ApiKey, kafkaSpelling.Replace(kmsg.NameForKey(k.ApiKey)), k.MinVersion, k.MaxVersion})
	}
	slices.SortFunc(broker.APIs, func(a, b apiRange) int { return cmp.Compare(a.Key, b.Key) })
	return broker
}

func (s *session) printAPIs(brokers []brokerAPIs) error {
	if s.wantsJSON() {
		return s.printJSON(brokers)
	}
	for _, b := range brokers {
		s.printf("%s:%d (id: %d rack: %s isFenced: false) -> (", b.Host, b.Port, b.ID, cmp.Or(b.Rack, "null"))
		for i, api := range b.APIs {
			s.printf("%s\n\t%s", strings.Repeat(",", min(i, 1)), api)
		}
		s.printf("\n)\n")
	}
	return nil
}

func (a apiRange) String() string {
	text := fmt.Sprintf("%s(%d): %d", a.Name, a.Key, a.MinVersion)
	if a.MaxVersion != a.MinVersion {
		text += fmt.Sprintf(" to %d", a.MaxVersion)
	}
	if known := kmsg.RequestForKey(a.Key); known != nil && known.MaxVersion() >= a.MinVersion {
		text += fmt.Sprintf(" [usable: %d]", min(a.MaxVersion, known.MaxVersion()))
	}
	return text
}
