package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestAClosedPipeOrAnInterruptionHidesNoOtherFailure(t *testing.T) {
	err := errors.Join(errors.Join(errors.New("not stored"), errClosedPipe), fmt.Errorf("flushing: %w", context.Canceled))
	if got := failuresOf(err); !slices.Equal(got, []string{"not stored", "interrupted"}) {
		t.Errorf("got %q", got)
	}
	if got := failuresOf(errors.Join(errClosedPipe)); got != nil {
		t.Errorf("a closed pipe alone gives %q", got)
	}
}
