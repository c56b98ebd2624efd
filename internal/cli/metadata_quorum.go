package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

func metadataQuorumCommand() *cobra.Command {
	command := toolWithCommands("metadata-quorum", "Show the controllers' quorum, and change its voters",
		describeQuorumCommand(), addControllerCommand(), removeControllerCommand())
	clusterFlags(command.PersistentFlags())
	return command
}

func describeQuorumCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "describe", Short: "Show the leader, and how far each node has the metadata", Args: cobra.NoArgs,
		Example: "  klamm metadata-quorum describe --status\n  klamm metadata-quorum --bootstrap-controller localhost:9093 describe --replication",
	}
	flags := command.Flags()
	flags.Bool("human-readable", false, "with --replication: times as how long ago")
	jsonFlag(flags)
	show := func(printText func(*session, *quorumState)) func(*session) error {
		return func(s *session) error {
			q, err := s.quorumState()
			if err != nil {
				return err
			}
			if s.wantsJSON() {
				return s.printJSON(q)
			}
			printText(s, q)
			return nil
		}
	}
	command.RunE = tool(chooseAction(flags,
		action{name: "status", help: "a summary", takes: "json", run: show(printQuorumStatus)},
		action{name: "replication", help: "a line for each node", takes: "json human-readable", run: show(printReplication)}))
	return command
}

type quorumState struct {
	ClusterID     string          `json:"clusterId"`
	LeaderID      int32           `json:"leaderId"`
	LeaderEpoch   int32           `json:"leaderEpoch"`
	HighWatermark int64           `json:"highWatermark"`
	Voters        []quorumReplica `json:"voters"`
	Observers     []quorumReplica `json:"observers"`
	leader        admin.QuorumReplica
}

type quorumReplica struct {
	ID             int32    `json:"id"`
	DirectoryID    string   `json:"directoryId"`
	Endpoints      []string `json:"endpoints,omitempty"`
	LogEndOffset   int64    `json:"logEndOffset"`
	Lag            int64    `json:"lag"`
	LastFetchMs    int64    `json:"lastFetchTimestamp"`
	LastCaughtUpMs int64    `json:"lastCaughtUpTimestamp"`
}

func endpointText(name, host string, port uint16) string {
	return name + "://" + protocol.Address(host, port)
}

func (s *session) quorumState() (*quorumState, error) {
	c, err := s.connect()
	if err != nil {
		return nil, err
	}
	var described *admin.Quorum
	if err := c.WhileNotActive(s.ctx, func() (err error) {
		described, err = admin.DescribeQuorum(s.ctx, c)
		return err
	}); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(described.CurrentVoters, func(r admin.QuorumReplica) bool { return r.ReplicaID == described.LeaderID })
	if i < 0 {
		return nil, errors.New("the quorum is changing its leader; try again")
	}
	q := &quorumState{
		LeaderID: described.LeaderID, LeaderEpoch: described.LeaderEpoch, HighWatermark: described.HighWatermark,
		Observers: []quorumReplica{}, leader: described.CurrentVoters[i],
	}
	for _, r := range described.CurrentVoters {
		voter := q.replica(r)
		for _, node := range described.Nodes {
			for _, l := range node.Listeners {
				if node.NodeID == r.ReplicaID {
					voter.Endpoints = append(voter.Endpoints, endpointText(l.Name, l.Host, l.Port))
				}
			}
		}
		q.Voters = append(q.Voters, voter)
	}
	for _, r := range described.Observers {
		q.Observers = append(q.Observers, q.replica(r))
	}
	q.ClusterID, _, err = admin.DescribeCluster(s.ctx, c)
	return q, err
}

func (q *quorumState) replica(r admin.QuorumReplica) quorumReplica {
	return quorumReplica{
		ID: r.ReplicaID, DirectoryID: protocol.UUID(r.ReplicaDirectoryID).String(), LogEndOffset: r.LogEndOffset,
		Lag: q.leader.LogEndOffset - r.LogEndOffset, LastFetchMs: r.LastFetchTimestamp, LastCaughtUpMs: r.LastCaughtUpTimestamp,
	}
}

func printQuorumStatus(s *session, q *quorumState) {
	last, lagMs := slices.MaxFunc(q.Voters, func(a, b quorumReplica) int { return cmp.Compare(a.Lag, b.Lag) }), int64(-1)
	if last.ID == q.LeaderID {
		lagMs = 0
	} else if last.LastCaughtUpMs >= 0 && q.leader.LastCaughtUpTimestamp >= 0 {
		lagMs = q.leader.LastCaughtUpTimestamp - last.LastCaughtUpMs
	}
	values := []any{q.ClusterID, q.LeaderID, q.LeaderEpoch, q.HighWatermark, last.Lag, lagMs, listReplicas(q.Voters), listReplicas(q.Observers)}
	for i, name := range strings.Fields("ClusterId LeaderId LeaderEpoch HighWatermark MaxFollowerLag MaxFollowerLagTimeMs CurrentVoters CurrentObservers") {
		s.printf("%-24s%s\n", name+":", fmt.Sprint(values[i]))
	}
}

// listReplicas writes JSON with the spaces that Kafka's tool has.
func listReplicas(replicas []quorumReplica) string {
	items := make([]string, len(replicas))
	for i, r := range replicas {
		text := fmt.Sprintf(`{"id": %d`, r.ID)
		if r.DirectoryID != (protocol.UUID{}).String() {
			text += fmt.Sprintf(`, "directoryId": %q`, r.DirectoryID)
		}
		if len(r.Endpoints) > 0 {
			text += `, "endpoints": ["` + strings.Join(r.Endpoints, `", "`) + `"]`
		}
		items[i] = text + "}"
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func printReplication(s *session, q *quorumState) {
	t := &table{separator: "\t"}
	t.add("NodeId", "DirectoryId", "LogEndOffset", "Lag", "LastFetchTimestamp", "LastCaughtUpTimestamp", "Status", "")
	when := func(ms int64) any {
		if ms < 0 || !s.has("human-readable") {
			return ms
		}
		return fmt.Sprintf("%d ms ago", max(0, time.Now().UnixMilli()-ms))
	}
	add := func(status string, replicas ...quorumReplica) {
		for _, r := range replicas {
			t.add(r.ID, r.DirectoryID, r.LogEndOffset, r.Lag, when(r.LastFetchMs), when(r.LastCaughtUpMs), status, "")
		}
	}
	add("Leader", q.replica(q.leader))
	add("Follower", slices.DeleteFunc(slices.Clone(q.Voters), func(r quorumReplica) bool { return r.ID == q.LeaderID })...)
	add("Observer", q.Observers...)
	s.printTable(t)
}
