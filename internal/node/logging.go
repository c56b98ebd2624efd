package node

import (
	"io"
	"log/slog"

	"github.com/klamm-io/klamm/internal/config"
)

// NewLogger returns the logger that logging.format and logging.level ask for.
func NewLogger(settings *config.Node, out io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(settings.Static().String("logging.level"))) // the table allows only slog's names
	options := &slog.HandlerOptions{Level: level}
	if LogsJSON(settings) {
		// Collectors mix the logs of many nodes.
		return slog.New(slog.NewJSONHandler(out, options)).With("nodeId", settings.ID)
	}
	return slog.New(slog.NewTextHandler(out, options))
}

// LogsJSON reports whether a program, not a person, reads what the node prints.
func LogsJSON(settings *config.Node) bool {
	return settings.Static().String("logging.format") == "json"
}
