// Package golden checks files that hold both a test's commands and what they must cause, or that pin an encoding. It
// is apart from rig so that the packages which rig imports can use it.
package golden

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the scenarios with what happens")

// Run gives each file in testdata to play, which must return the same text. With -update it rewrites the file.
func Run(t *testing.T, play func(script string) string) {
	t.Helper()
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("no scenarios")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { File(t, path, play) })
	}
}

// File is Run for one file.
func File(t *testing.T, path string, play func(script string) string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want := strings.ReplaceAll(string(data), "\r\n", "\n")
	got := play(want)
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if got != want {
		t.Errorf("what happened differs from the file:\n%s", got)
	}
}
