package client_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

func TestAClientThatFetchesNothingFindsItsNextCoordinator(t *testing.T) {
	t.Parallel()
	cluster := klammtest.NewCluster(t, 3, klammtest.WithSettings(map[string]string{"offsets.topic.num.partitions": "1"}))
	coordinator := rig.Dial(t, cluster.Addr(1)).Coordinator(0, "g")
	var properties client.Properties
	properties.SetDefault("bootstrap.servers", strings.Join(cluster.Addrs(), ","))
	connected, err := client.Connect(t.Context(), client.Admin, properties, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	defer connected.Close()
	fetchOffsets := func() error {
		_, err := kadm.NewClient(connected.Client).FetchOffsets(t.Context(), "g")
		return err
	}
	rig.Eventually(t, fetchOffsets)
	cluster.Kill(coordinator)
	rig.Eventually(t, fetchOffsets)
}
