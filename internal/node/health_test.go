package node_test

import (
	"net/http"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestARestartedBrokerSaysWhenItHasCaughtUp(t *testing.T) {
	c := rig.NewFaulty(t, 3, func(int) map[string]string {
		return map[string]string{"http.listener": "127.0.0.1:0", "replica.fetch.backoff.ms": "20"}
	})
	c.Conn(1).Create(rig.Topic{Name: "t", Replicas: [][]int32{{1, 2, 3}}})
	c.Kill(3)
	c.Cut(1, 3)
	c.Conn(1).Write("t", 0, "missed")
	c.Restart(3)
	web := rig.NewWeb(t, c.Node(3).URL())
	web.Get("/readyz").Expect(http.StatusOK, "^ready$")
	web.Get("/readyz/replicas").Expect(http.StatusServiceUnavailable, "1 of the replicas here")
	c.Heal()
	c.AwaitInSync()
	rig.Eventually(t, c.Node(3).NotCaughtUp)
	web.Get("/readyz/replicas").Expect(http.StatusOK, "^ready$")
}
