package klamm_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm"
	"github.com/klamm-io/klamm/internal/rig"
)

func TestAnEmbeddedNodeKeepsItsRecordsAndItsDirectory(t *testing.T) {
	config := klamm.Config{
		Settings: map[string]string{"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir(), "http.listener": ""},
		Logger:   slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	var want []string
	for _, value := range []string{"first run", "second run"} {
		node, err := klamm.Start(rig.Context(t), config)
		if err != nil {
			t.Fatal(err)
		}
		conn := rig.Dial(t, node.Addr())
		if want = append(want, value); len(want) == 1 {
			conn.Create(rig.Topic{Name: "t"})
		}
		conn.Write("t", 0, value)
		if got := rig.Values(t, conn.Fetch(rig.FetchRequest("t", 0)).RecordBatches); !slices.Equal(got, want) {
			t.Errorf("read %q, want %q", got, want)
		}
		if _, err := klamm.Start(rig.Context(t), config); err == nil || !strings.Contains(err.Error(), "is locked") {
			t.Errorf("a second node on the directory got: %v", err)
		}
		if err := node.Stop(); err != nil {
			t.Fatal(err)
		}
		<-node.Done()
	}
}
