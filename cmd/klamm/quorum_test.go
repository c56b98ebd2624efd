package main

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

func describeQuorum(t *testing.T, via *rig.Process) kmsg.DescribeQuorumResponseTopicPartition {
	t.Helper()
	resp := rig.Ask[*kmsg.DescribeQuorumResponse](rig.Dial(t, via.Address), &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}})
	rig.ExpectCode(t, resp.ErrorCode, nil)
	return resp.Topics[0].Partitions[0]
}

// awaitCaughtUpVoters waits for that many voters, all with the whole metadata log.
func awaitCaughtUpVoters(t *testing.T, via *rig.Process, want int) {
	t.Helper()
	rig.Eventually(t, func() error {
		quorum := describeQuorum(t, via)
		for _, voter := range quorum.CurrentVoters {
			if len(quorum.CurrentVoters) != want || voter.LogEndOffset < quorum.HighWatermark {
				return fmt.Errorf("the quorum is %+v", quorum)
			}
		}
		return nil
	})
}
