package console

import (
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

type brokersPage struct {
	Brokers list[*brokerRow]
	Quorum  []voterRow
	Epoch   int32
	// QuorumProblem says why the quorum is not shown.
	QuorumProblem string
}

type brokerRow struct {
	admin.Broker
	HasAnswered       bool
	Leaders, Replicas int
	Rate              *admin.Rate
	Dirs              []dirRow
}

type dirRow struct {
	Path                  string
	HasFailed             bool
	UsedBytes, TotalBytes int64
}

type voterRow struct {
	ID                          int32
	Address                     string
	IsLeader, IsVoter, IsSilent bool
	EndOffset, Lag              int64
	Silence                     *time.Duration // nil if it has not been heard from
}

func showBrokers(v *visit) (any, error) {
	rows, err := describeBrokers(v)
	if err != nil {
		return nil, err
	}
	p := &brokersPage{Brokers: paginate(v, "page", search(v, rows, func(b *brokerRow) string {
		return strconv.Itoa(int(b.ID)) + " " + b.Host + " " + b.Rack
	}))}
	// This comes last, since without a quorum it holds up its connection.
	if !admin.MayDescribeCluster(v.ctx, v.client) {
		p.QuorumProblem = "The quorum is for users who may describe the cluster."
	} else if quorum, err := admin.DescribeQuorum(v.ctx, v.client); err != nil {
		p.QuorumProblem = sentence(err)
	} else {
		p.Quorum, p.Epoch = describeVoters(quorum), quorum.LeaderEpoch
	}
	return p, nil
}

func describeBrokers(v *visit) (rows []*brokerRow, err error) {
	_, brokers, err := admin.DescribeCluster(v.ctx, v.client)
	if err != nil {
		return nil, err
	}
	topics, err := admin.ListTopics(v.ctx, v.client)
	if err != nil {
		return nil, err
	}
	leaders, replicas := map[int32]int{}, map[int32]int{}
	for _, t := range topics {
		for _, p := range t.Partitions {
			leaders[p.Leader]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	activity, err := admin.BrokerActivity(v.ctx, v.client, admin.ActivityRequest{Throughput: true})
	if err != nil {
		return nil, err
	}
	dirs, err := admin.Dirs(v.ctx, v.client, nil)
	for _, b := range brokers {
		row := &brokerRow{Broker: b, HasAnswered: activity[b.ID] != nil, Leaders: leaders[b.ID], Replicas: replicas[b.ID]}
		if a := activity[b.ID]; a != nil && len(a.Throughput) > 0 {
			row.Rate = &a.Throughput[len(a.Throughput)-1].Rate
		}
		for _, dir := range dirs[b.ID] {
			row.Dirs = append(row.Dirs, dirRow{dir.Dir, dir.ErrorCode != 0, dir.TotalBytes - dir.UsableBytes, dir.TotalBytes})
		}
		rows = append(rows, row)
	}
	return rows, err
}

// describeVoters lists the voters, and the controllers that have no vote yet.
func describeVoters(q *admin.Quorum) (rows []voterRow) {
	learners := slices.DeleteFunc(q.Observers, func(r admin.QuorumReplica) bool { return r.ReplicaDirectoryID == [16]byte{} })
	for i, r := range slices.Concat(q.CurrentVoters, learners) {
		row := voterRow{
			ID: r.ReplicaID, IsVoter: i < len(q.CurrentVoters), IsSilent: q.IsSilent(r),
			EndOffset: r.LogEndOffset, Lag: max(q.HighWatermark-r.LogEndOffset, 0),
		}
		if row.IsLeader = row.IsVoter && r.ReplicaID == q.LeaderID; r.LastFetchTimestamp > 0 {
			row.Silence = new(q.Silence(r))
		}
		for _, node := range q.Nodes {
			if node.NodeID == r.ReplicaID && len(node.Listeners) > 0 {
				row.Address = protocol.Address(node.Listeners[0].Host, node.Listeners[0].Port)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

type brokerPage struct {
	*brokerRow
	Settings list[settingRow]
	// SettingsProblem says why they are not shown.
	SettingsProblem string
}

func showBroker(v *visit) (any, error) {
	rows, err := describeBrokers(v)
	if err != nil {
		return nil, err
	}
	id := v.r.PathValue("id")
	i := slices.IndexFunc(rows, func(b *brokerRow) bool { return strconv.Itoa(int(b.ID)) == id })
	if i < 0 {
		return nil, admin.NotFound("broker", id, nil)
	}
	p := &brokerPage{brokerRow: rows[i]}
	if !p.HasAnswered {
		p.SettingsProblem = "A broker tells its settings only while it is up."
		return p, nil
	}
	settings, err := admin.ExplainSettings(v.ctx, v.client.Through(v.client.Broker(int(p.ID))), kmsg.ConfigResourceTypeBroker, id)
	if err != nil {
		p.SettingsProblem = sentence(err)
	}
	p.Settings = paginate(v, "page", settingRows(v, settings))
	return p, nil
}
