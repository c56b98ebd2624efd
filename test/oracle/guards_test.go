package oracle

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const differencesPage = "../../docs/compatibility.md"

// The rows below this heading of the page are those that no script has to show.
const uncomparedHeading = "\n## Not compared by the suite\n"

var (
	// documented holds the ids of the page, and for each whether a script must show it.
	documented = map[string]bool{}

	seenDifferences sync.Map // of id
	sentVersions    sync.Map // of keyVersion
)

type keyVersion struct {
	key     kmsg.Key
	version int16
}

func readDifferences() error {
	page, err := os.ReadFile(differencesPage)
	if err != nil {
		return err
	}
	row := regexp.MustCompile("(?m)^\\| `([a-z0-9-]+)` \\|")
	compared, _, _ := strings.Cut(string(page), uncomparedHeading)
	for _, at := range row.FindAllSubmatchIndex(page, -1) {
		id := string(page[at[2]:at[3]])
		if _, repeated := documented[id]; repeated {
			return fmt.Errorf("%s lists %s twice", differencesPage, id)
		}
		documented[id] = at[0] < len(compared)
	}
	return nil
}

// chosen notes that a test has shown the difference with this id, which the page must list.
func chosen(t *testing.T, id string) {
	t.Helper()
	if _, ok := documented[id]; !ok {
		t.Errorf("%s does not list the difference %s", differencesPage, id)
	}
	seenDifferences.Store(id, true)
}

func ranEverything() bool {
	given := func(name string) bool { return flag.Lookup(name).Value.String() != "" }
	return !testing.Short() && !given("test.run") && !given("test.skip") && !given("test.list")
}

func checkEveryVersionWasSent() error {
	var missing []error
	for _, key := range slices.Sorted(maps.Keys(single.shared)) {
		for _, version := range single.shared[key] {
			if _, ok := sentVersions.Load(keyVersion{key, version}); !ok {
				missing = append(missing, fmt.Errorf("both serve %s version %d, and no script compares it", key.Name(), version))
			}
		}
	}
	return errors.Join(missing...)
}

func checkEveryDifferenceWasSeen() error {
	var missing []error
	for _, id := range slices.Sorted(maps.Keys(documented)) {
		if _, ok := seenDifferences.Load(id); documented[id] && !ok {
			missing = append(missing, fmt.Errorf("%s lists %s, and no script shows it", differencesPage, id))
		}
	}
	return errors.Join(missing...)
}
