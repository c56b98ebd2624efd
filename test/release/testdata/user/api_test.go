package shop

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm"
	"github.com/klamm-io/klamm/klammtest"
)

func write(t *testing.T, address string) (offset int64) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.AllowAutoTopicCreation())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	record, err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("v")}).First()
	if err != nil {
		t.Fatal(err)
	}
	return record.Offset
}

func TestKlammtest(t *testing.T) {
	options := []klammtest.Option{
		klammtest.WithSettings(map[string]string{"num.partitions": "1"}), klammtest.WithNodeSettings(1, map[string]string{"broker.rack": "a"}),
	}
	var cluster *klammtest.Cluster = klammtest.NewCluster(t, 1, options...)
	write(t, cluster.Addrs()[0])
	cluster.Stop(1)
	cluster.Start(1)
	cluster.Kill(1)
	cluster.Start(1)
	if offset := write(t, cluster.Addr(1)); offset != 1 {
		t.Errorf("the second record has offset %d", offset)
	}
	if _, err := os.Stat(filepath.Join(cluster.Dir(1), "t-0")); err != nil {
		t.Error(err)
	}
}

func TestKlamm(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("server.properties", []byte("listeners=PLAINTEXT://127.0.0.1:0"), 0o600); err != nil {
		t.Fatal(err)
	}
	var node *klamm.Node
	node, err := klamm.Start(t.Context(), klamm.Config{
		File: "server.properties", Settings: map[string]string{"http.listener": ""}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	write(t, node.Addr())
	if err := node.Stop(); err != nil {
		t.Fatal(err)
	}
	<-node.Done()
}
