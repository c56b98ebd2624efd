package rig

import (
	"io"
	"log/slog"
	"testing"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/vfs"
)

// Lone is a cluster of one in the test's process, with no settings but those that it is given.
type Lone struct{ *node.Node }

// StartLone returns a node that serves, and is killed when the test ends.
func StartLone(t testing.TB, settings map[string]string, disk vfs.FS, log io.Writer) Lone {
	t.Helper()
	loaded, err := config.Load(config.Sources{Settings: settings})
	if err != nil {
		t.Fatal(err)
	}
	n, err := node.Start(node.Options{Config: loaded, FS: disk, Logger: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Kill)
	if err := n.Ready(Context(t)); err != nil {
		t.Fatal(err)
	}
	return Lone{n}
}
