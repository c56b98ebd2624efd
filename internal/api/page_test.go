package api

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var updatePage = flag.Bool("update", false, "rewrite the table of requests in docs/compatibility.md")

func TestPageOfRequestsIsCurrent(t *testing.T) {
	const path, begin, end = "../../docs/compatibility.md", "-run Page -update -->\n", "<!-- End of what is made -->"
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(strings.ReplaceAll(string(content), "\r\n", "\n"), begin)
	got, after, ok := strings.Cut(rest, end)
	switch want := requestsTable(); {
	case !ok:
		t.Fatalf("%s has no place for the table", path)
	case *updatePage:
		if err := os.WriteFile(path, []byte(before+begin+want+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	case got != want:
		t.Fatalf("%s is out of date; run: go test ./internal/api -run Page -update", path)
	}
}

func requestsTable() string {
	var table strings.Builder
	var unserved []string
	table.WriteString("\n| Key | Request | Versions on a broker | On a controller |\n|---|---|---|---|\n")
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		if broker, controller := versionsOf(brokerEndpoints, key), versionsOf(controllerEndpoints, key); broker+controller != "" {
			fmt.Fprintf(&table, "| %d | %s | %s | %s |\n", key, key.Name(), broker, controller)
		} else if key.Request() != nil {
			unserved = append(unserved, key.Name())
		}
	}
	return table.String() + "\nThe others serve what is missing, or pass between Kafka's own nodes: " + strings.Join(unserved, ", ") + ".\n\n"
}

func versionsOf(served []endpoint, key kmsg.Key) string {
	switch i := slices.IndexFunc(served, func(e endpoint) bool { return e.key == key }); {
	case i < 0:
		return ""
	case served[i].minVersion == served[i].maxVersion:
		return fmt.Sprint(served[i].minVersion)
	default:
		return fmt.Sprintf("%d to %d", served[i].minVersion, served[i].maxVersion)
	}
}
