package api

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestRefusalsAreLimitedBySourceAndInAllAndThenCounted(t *testing.T) {
	var text strings.Builder
	l, now := &refusalLog{logger: slog.New(slog.NewTextHandler(&text, nil)), message: "denied"}, time.Now()
	for source := range 12 {
		logged := 0
		for range 150 {
			if l.admits(fmt.Sprint(source), now) {
				logged++
			}
		}
		if want := map[bool]int{true: 100}[source < 10]; logged != want {
			t.Errorf("source %d has %d lines, want %d", source, logged, want)
		}
	}
	if !l.admits("0", now.Add(refusalPeriod)) || strings.Count(text.String(), "\n") != 2 || !strings.Contains(text.String(), "kind=denied count=800") {
		t.Errorf("after the period the log has:\n%s", &text)
	}
}
