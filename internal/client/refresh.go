package client

import (
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ForgetDeadBrokers returns an option, for one client, that has it ask for metadata whenever a broker cannot be reached.
//
// franz-go 1.22 keeps a coordinator that refuses connections for the heartbeats of the consumer protocol and for
// requests such as OffsetFetch and DescribeGroups, until metadata no longer lists that broker. Only a failed produce or
// fetch makes it ask, so a member that fetches nothing, or an admin client, would dial the dead for metadata.max.age.ms.
func ForgetDeadBrokers() kgo.Opt { return kgo.WithHooks(&refresher{}) }

type refresher struct{ client *kgo.Client }

func (r *refresher) OnNewClient(client *kgo.Client) { r.client = client }

func (r *refresher) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if isSeed := broker.NodeID < 0; err != nil && !isSeed {
		r.client.ForceMetadataRefresh()
	}
}
