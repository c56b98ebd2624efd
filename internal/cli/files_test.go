package cli

import (
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/klamm-io/klamm/internal/admin"
	"github.com/klamm-io/klamm/internal/protocol"
)

// savedForms returns the paths of a text as editors and shells save it.
func savedForms(t *testing.T, text string) (paths []string) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, form := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), wide} {
		paths = append(paths, filepath.Join(t.TempDir(), "f"))
		if err := os.WriteFile(paths[len(paths)-1], []byte(form), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return paths
}

func TestOffsetsFileAsPeopleSaveIt(t *testing.T) {
	offsets := admin.Offsets{{Topic: "t1", Partition: 0}: 1200, {Topic: "t1", Partition: 1}: 7}
	for text, group := range map[string]string{
		"t1,0,1200\nt1,1,7":                                  "",
		"\n t1 , 0 , 1200 \n  \nt1,1,7,,\n,,\n":              "",
		"sep=;\nTopic;Partition;Offset\nt1;0;1200\nt1;1;7\n": "",
		"t1\t0\t1200.0\nt1\t1\t7\nt1\t1\t7\n":                "",
		`"a,b","t1","0","1200"` + "\n" + `"a,b",t1,1,7`:      "a,b",
	} {
		for _, path := range savedForms(t, text) {
			if got, err := readOffsetsFile(path); err != nil || !reflect.DeepEqual(got, map[string]admin.Offsets{group: offsets}) {
				t.Errorf("%q: got %v, %v", text, got, err)
			}
		}
	}
}

func TestBadFilesAreNamedWithTheLine(t *testing.T) {
	offsets := func(path string) error { _, err := readOffsetsFile(path); return err }
	partitions := func(path string) error { _, err := readPartitions(path); return err }
	for _, c := range []struct {
		read       func(string) error
		text, want string
	}{
		{offsets, "t,0,1\nt,1,1.200\n", `f:2: the offset "1.200"`},
		{offsets, "t,0,1\nt,1,1,200\n", "f:2: it has 4 fields"},
		{offsets, "t,0,1\n\nt,0,2\n", "f:3: t-0 already has the offset 1"},
		{offsets, "topic,offset,partition\nt,5,0\n", `f:1: the partition "offset"`},
		{offsets, ",0,1\n", "f:1: the group or the topic is empty"},
		{offsets, "\n", "f: it holds no offsets"},
		{partitions, "{\n\"partitions\": [\n{},\n]}", "f:4: not JSON"},
		{partitions, "{\"partitions\": [\n{\"topic\": \"t\", \"partition\": \"0\"}]}", "f:2: the file's partitions.partition cannot be a JSON string"},
		{partitions, "{\"partitions\": [\n{\"topic\": \"t\",\n\"log_dir\": []}]}", `f:3: unknown field "log_dir"`},
		{partitions, "{}\n{}", "f:2: there is more after the end"},
		{partitions, "{\n\"partitions\": [\n", "f:2: the JSON is empty or cut off"},
		{partitions, `{"partitions": [{"topic": "t"}]}`, `f: entry 1 lacks`},
		{partitions, `{"version": 2}`, "f: the version is 2"},
		{partitions, `{"partitions": [{"topic": "t", "partition": 0}, {"topic": "t", "partition": 0}]}`, "f: t-0 is listed twice"},
	} {
		for _, path := range savedForms(t, c.text) {
			if err := c.read(path); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%q: got %v, want %s", c.text, err, c.want)
			}
		}
	}
}

func TestPartitionsFileAsPeopleSaveIt(t *testing.T) {
	for _, path := range savedForms(t, "{ \n\"partitions\": [{\"topic\": \"t\", \"partition\": 3, \"offset\": 9007199254740993}]}  \n\n") {
		entries, err := readPartitions(path)
		if got := orDefault(entries[protocol.TopicPartition{Topic: "t", Partition: 3}].Offset, 0); err != nil || got != 9007199254740993 {
			t.Errorf("got %d, %v", got, err)
		}
	}
}

func TestLinesDoNotDependOnHowInputArrives(t *testing.T) {
	const text = "\ufeffa\r\n\r\nb\rc\n\n\rd\r"
	for _, input := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
		var got []string
		for block := range readBlocks(input, 100) {
			for _, line := range block.lines {
				got = append(got, string(line))
			}
		}
		if want := []string{"a", "", "b", "c", "", "", "d"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
