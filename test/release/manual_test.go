//go:build linux

package release

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

// Each line must succeed, and print what a comment "prints: " says. A server runs until the next one is started.
// Go's commands run in the clone, and all others as a stranger.
func TestTheManualsCommandsRun(t *testing.T) {
	for _, page := range []string{"README.md", "docs/getting-started.md"} {
		t.Run(page, func(t *testing.T) {
			isolate(t)
			user := newStranger(t, filepath.Dir(binary))
			must(t, try(user.shell("klamm version"), "commit "+commit))
			var node *server
			for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(shipped(t, page), -1) {
				for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", "")) {
					command, comment, _ := strings.Cut(strings.TrimSpace(line), "  #")
					_, want, _ := strings.Cut(comment, "prints: ")
					switch command = strings.TrimSpace(command); {
					case command == "go test ./...":
						must(t, try(shell(t, clone, "cat .ci/run"), "step "+command+"\n"))
					case strings.HasPrefix(command, "go "):
						must(t, try(shell(t, clone, command), want))
					case strings.HasPrefix(command, "klamm server"), strings.HasPrefix(command, "klamm dev"):
						if node != nil {
							node.stop(t)
						}
						node = launch(t, user.shell("exec "+command)).awaitReady(t)
					case strings.Contains(command, "status"): // again and again, as a reader would
						rig.Eventually(t, func() error { return try(user.shell(command), want) })
					default:
						must(t, try(user.shell(command), want))
					}
				}
			}
			node.stop(t)
		})
	}
}
