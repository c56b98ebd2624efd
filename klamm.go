// Package klamm runs a Klamm node inside a Go program. The node is the one that `klamm server` runs: reach it
// with any Kafka client. For a cluster in a test, see package klammtest.
package klamm

import (
	"context"
	"log/slog"
	"os"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/node"
)

// Config says what node to start. The zero value is a cluster of one on localhost:9092, with its data in
// ./klamm-data and its console on localhost:9680. The environment is not read.
type Config struct {
	// File is the path of a server.properties, if any.
	File string
	// Settings are broker settings by Kafka's names. They win over the file's. A listener's port may be 0.
	Settings map[string]string
	// Logger takes the node's log. Nil means slog.Default(), or standard error if a logging.* setting is given.
	Logger *slog.Logger
}

// Node is a running broker, controller, or both.
type Node struct {
	node *node.Node
}

// Start starts a node and waits until it serves, which takes a majority of its cluster's controllers: start those
// side by side. If ctx ends first, the node is stopped again. After Start returns, ctx has no effect.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	settings, err := config.Load(config.Sources{File: cfg.File, Settings: cfg.Settings})
	if err != nil {
		return nil, err
	}
	values := settings.Static()
	switch choosesLogging := values.IsSet("logging.format") || values.IsSet("logging.level"); {
	case cfg.Logger == nil && choosesLogging:
		cfg.Logger = node.NewLogger(settings, os.Stderr)
	case cfg.Logger == nil:
		cfg.Logger = slog.Default()
	case choosesLogging:
		cfg.Logger.Warn("logging.format and logging.level are ignored, since the program has given the node a logger")
	}
	n, err := node.Start(node.Options{Config: settings, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	if err := n.Ready(ctx); err != nil {
		_ = n.Stop() // it reports the same fault, or none
		return nil, err
	}
	return &Node{node: n}, nil
}

// Addr returns the host:port that clients bootstrap from, or "" for a node that is only a controller.
func (n *Node) Addr() string { return n.node.BrokerAddress() }

// Done is closed when the node begins to stop, or meets a fault that it cannot go on after. Call Stop then.
func (n *Node) Done() <-chan struct{} { return n.node.Done() }

// Stop hands the node's leadership to other brokers, syncs its logs and frees its ports and directories. It returns
// the fault that ended the node, if one did. It may be called more than once.
func (n *Node) Stop() error { return n.node.Stop() }
