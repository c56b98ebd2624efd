package admin

import (
	"fmt"

	"github.com/klamm-io/klamm/internal/config"
)

// NotFoundError says that a named thing does not exist.
type NotFoundError struct {
	kind, name string
	existing   []string
}

// NotFound returns an error that offers the nearest of the names that do exist.
func NotFound(kind, name string, existing []string) error {
	return &NotFoundError{kind, name, existing}
}

func (e *NotFoundError) Error() string {
	if nearest, ok := config.Nearest(e.name, e.existing); ok {
		return fmt.Sprintf("%s %q does not exist; did you mean %q?", e.kind, e.name, nearest)
	}
	return fmt.Sprintf("%s %q does not exist", e.kind, e.name)
}
