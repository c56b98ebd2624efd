package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/metadata"
)

// Health is what is wrong with a cluster, the causes before their effects.
type Health struct {
	ClusterID  string   `json:"clusterId"`
	Brokers    []Broker `json:"brokers"`
	Controller int32    `json:"activeController"` // -1 for none
	Voters     []int32  `json:"voters"`
	Topics     int      `json:"topics"`
	Partitions int      `json:"partitions"`
	Problems   []string `json:"problems"`
	// Notes are worth knowing, and no sign of ill health.
	Notes []string `json:"notes"`

	// Answering counts the brokers that have answered.
	Answering int `json:"-"`
	// The internal topics are among Topics, and their partitions among Partitions.
	InternalTopics, InternalPartitions int `json:"-"`

	offlineDirs map[int32]bool
}

const (
	brokerPatience = 3 * time.Second
	// voterPatience is many times the interval at which a voter is heard from.
	voterPatience  = 3 * time.Second
	partitionsPage = 2000
)

// CheckHealth asks the brokers and the quorum.
func CheckHealth(ctx context.Context, c *client.Client) (h *Health, err error) {
	h = &Health{Controller: -1, Voters: []int32{}, Problems: []string{}, Notes: []string{}, offlineDirs: map[int32]bool{}}
	// Not just any broker will do: one that hangs, or waits for a quorum, still takes connections.
	seed := c.Through(c.Seed)
	if h.ClusterID, h.Brokers, err = DescribeCluster(ctx, seed); err != nil {
		return nil, err
	}
	// Without a quorum the question about it holds up its connection, so it gets one that nothing else will use.
	var spare kmsg.Requestor = seed
	for _, b := range h.Brokers {
		if broker := c.Through(c.Broker(int(b.ID))); h.checkBroker(ctx, broker, b) {
			spare = broker
			h.Answering++
		}
	}
	ofBrokers := h.Problems
	h.Problems = []string{}
	h.checkRole(c.PairRole)
	if err := h.checkQuorum(ctx, spare); err != nil {
		return nil, err
	}
	h.Problems = append(h.Problems, ofBrokers...)
	err = h.checkPartitions(ctx, seed)
	if c.PairRole == metadata.Standby && len(h.Problems) > 0 {
		h.Notes = append(h.Notes, "On a standby such trouble holds up only the copy: the primary has the records. "+
			"Give the commands above only the standby's address.")
	}
	return h, err
}

func (h *Health) problemf(format string, args ...any) {
	h.Problems = append(h.Problems, fmt.Sprintf(format, args...))
}

func (h *Health) checkRole(role metadata.Role) {
	switch {
	case role == metadata.Superseded:
		h.problemf("This cluster was the primary until its standby failed over. It serves no clients and copies nothing, until klamm link failback.")
	case role == metadata.Standby:
		h.Notes = append(h.Notes, "This is a standby, which serves no clients itself. klamm link list shows its lag.")
	case role != metadata.Primary:
		h.Notes = append(h.Notes, fmt.Sprintf("This cluster is %s, on its way to another role in its pair. See klamm link status.", role))
	}
}

func (h *Health) checkQuorum(ctx context.Context, c kmsg.Requestor) error {
	q, err := DescribeQuorum(ctx, c)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return err
	} else if err != nil {
		h.problemf("No leader or topic can change, and what follows may be out of date: %v.", err)
		return nil
	}
	h.Controller = q.LeaderID
	for _, voter := range q.CurrentVoters {
		h.Voters = append(h.Voters, voter.ReplicaID)
		if q.IsSilent(voter) {
			h.problemf("Controller %d does not answer. The quorum needs %d of its %d voters.", voter.ReplicaID, len(q.CurrentVoters)/2+1, len(q.CurrentVoters))
		}
	}
	if len(h.Voters)%2 == 0 {
		h.Notes = append(h.Notes, fmt.Sprintf("%d voters survive no more failures than %d would.", len(h.Voters), len(h.Voters)-1))
	} else if len(h.Voters) == 1 && len(h.Brokers) >= 3 {
		h.Notes = append(h.Notes, fmt.Sprintf("Controller %d is the only voter, so no leader can change while it is down. "+
			"To give another controller a vote: klamm metadata-quorum add-controller -i ID", h.Voters[0]))
	}
	return nil
}

func (h *Health) checkBroker(ctx context.Context, broker kmsg.Requestor, b Broker) (hasAnswered bool) {
	if b.Fenced {
		h.problemf("Broker %d is down, or cannot reach the controllers. Start it, empty if its data is lost; "+
			"or, to do without it for good: klamm cluster decommission %[1]d", b.ID)
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, brokerPatience)
	defer cancel()
	resp, err := (&kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}).RequestWith(ctx, broker)
	if err != nil {
		h.problemf("Broker %d does not answer at %s:%d: %v.", b.ID, b.Host, b.Port, err)
		return false
	}
	for _, dir := range resp.Dirs {
		if dir.ErrorCode != 0 {
			h.offlineDirs[b.ID] = true
			h.problemf("The directory %s of broker %d has failed. Mend or replace its disk, and restart the broker.", dir.Dir, b.ID)
		} else if dir.TotalBytes > 0 && dir.UsableBytes < min(dir.TotalBytes/20, 10<<30) {
			h.problemf("The disk of %s on broker %d is nearly full: %d MiB are left.", dir.Dir, b.ID, dir.UsableBytes>>20)
		}
	}
	return true
}

func (h *Health) checkPartitions(ctx context.Context, c *client.Client) error {
	topics, err := ListTopics(ctx, c)
	if err != nil {
		return err
	}
	h.Topics, h.Partitions = len(topics), len(topics.Partitions())
	for _, t := range topics {
		if t.Internal {
			h.InternalTopics, h.InternalPartitions = h.InternalTopics+1, h.InternalPartitions+len(t.Partitions)
		}
	}
	topics = slices.DeleteFunc(topics, func(t Topic) bool {
		return !slices.ContainsFunc(t.Partitions, func(p Partition) bool { return len(p.ISR) < len(p.Replicas) || p.Leader < 0 })
	})
	if len(topics) == 0 {
		return nil
	}
	settings, err := DescribeSettings(ctx, c, kmsg.ConfigResourceTypeTopic, topics.Names()...)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		err = nil // only the minimum goes unchecked
	}
	if err == nil {
		err = topics.AddEligibleLeaders(ctx, c, partitionsPage)
	}
	if err == nil && h.Controller >= 0 {
		err = topics.AddMoves(ctx, c)
	}
	if err != nil {
		return err
	}
	for _, t := range topics {
		var troubles []string
		byTrouble, moving := map[string][]int32{}, 0
		for _, p := range t.Partitions {
			if trouble := h.trouble(t.Name, p, settings[t.Name]); trouble != "" {
				if byTrouble[trouble] = append(byTrouble[trouble], p.Partition); len(byTrouble[trouble]) == 1 {
					troubles = append(troubles, trouble)
				}
			} else if len(p.Adding) > 0 {
				moving++
			}
		}
		for _, trouble := range troubles {
			h.problemf("Topic %s, %s: %s.", t.Name, listIDs("partition", byTrouble[trouble]), trouble)
		}
		if moving > 0 {
			h.Notes = append(h.Notes, fmt.Sprintf("Topic %s has reassignments under way: %d.", t.Name, moving))
		}
	}
	return nil
}

// trouble says what ails a partition and why, or nothing.
func (h *Health) trouble(topic string, p Partition, settings Settings) string {
	var causes []string
	racks, racksInSync := map[string]bool{}, map[string]bool{}
	for _, id := range slices.Sorted(slices.Values(p.Replicas)) {
		i := slices.IndexFunc(h.Brokers, func(b Broker) bool { return b.ID == id })
		if i >= 0 && !slices.Contains(p.Adding, id) {
			racks[h.Brokers[i].Rack] = true
		}
		switch {
		case i < 0:
			causes = append(causes, fmt.Sprintf("broker %d is not registered", id))
		case h.Brokers[i].Fenced:
			causes = append(causes, fmt.Sprintf("broker %d is down", id))
		case slices.Contains(p.ISR, id):
			racksInSync[h.Brokers[i].Rack] = true
		case h.offlineDirs[id]:
			causes = append(causes, fmt.Sprintf("broker %d has a failed directory", id))
		case p.Leader >= 0 && !slices.Contains(p.Adding, id):
			causes = append(causes, fmt.Sprintf("broker %d is behind", id))
		}
	}
	because := strings.Join(causes, " and ")
	unclean := fmt.Sprintf("to go on without them, run klamm leader-election --election-type unclean --topic %s --partition N for each", topic)
	switch awaited := slices.DeleteFunc(slices.Concat(p.ELR, p.LastKnownELR), h.isWell); {
	case p.Leader < 0 && because == "":
		return "no leader yet, while the replicas' logs are compared. If this lasts, the latest records were on disks that are gone; " + unclean
	case p.Leader < 0 && !slices.ContainsFunc(p.Replicas, h.isWell):
		return "no leader, since " + because + ", and there is no other replica"
	case p.Leader < 0 && len(awaited) > 0:
		return fmt.Sprintf("no leader, since %s. The latest records may be only on %s; %s", because, listIDs("broker", awaited), unclean)
	case p.Leader < 0:
		return "no leader, since " + because
	case because == "":
		return ""
	case len(p.ISR) < min(settings.Int("min.insync.replicas"), p.ReplicationFactor()):
		return "fewer replicas in sync than min.insync.replicas, so acks=all is refused, since " + because
	case len(racksInSync) < min(settings.Int("min.insync.racks"), len(racks)):
		return "fewer racks in sync than min.insync.racks, so acks=all is refused, since " + because
	}
	return "a replica is out of sync, since " + because
}

func (h *Health) isWell(id int32) bool {
	return !h.offlineDirs[id] && slices.ContainsFunc(h.Brokers, func(b Broker) bool { return b.ID == id && !b.Fenced })
}

func listIDs(noun string, ids []int32) string {
	const shown = 8
	if len(ids) > 1 {
		noun += "s"
	}
	text := noun + " " + strings.ReplaceAll(strings.Trim(fmt.Sprint(ids[:min(len(ids), shown)]), "[]"), " ", ", ")
	if len(ids) > shown {
		text += fmt.Sprintf(" and %d more", len(ids)-shown)
	}
	return text
}
