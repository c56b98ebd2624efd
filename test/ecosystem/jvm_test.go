package ecosystem

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/test/harness"
)

// jvm is a Java program that takes a properties file. It can be killed and started again, and ends with its test.
type jvm struct {
	t              *testing.T
	dir            string
	version, class string
	cmd            *exec.Cmd
}

// startJVM runs a main class, or a source file, on the jars of a version of Kafka.
func startJVM(t *testing.T, version, class string, properties map[string]string) *jvm {
	t.Helper()
	j := &jvm{t: t, dir: t.TempDir(), version: version, class: class}
	var file strings.Builder
	for key, value := range properties {
		fmt.Fprintf(&file, "%s=%s\n", key, strings.ReplaceAll(value, `\`, `\\`))
	}
	must(t, os.WriteFile(filepath.Join(j.dir, "properties"), []byte(file.String()), 0o600))
	j.start()
	t.Cleanup(func() {
		if j.kill(); t.Failed() {
			t.Logf("%s printed:\n%s", class, harness.LastLines(j.output()))
		}
	})
	return j
}

func (j *jvm) start() {
	j.t.Helper()
	output, err := os.OpenFile(filepath.Join(j.dir, "output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(j.t, err)
	defer output.Close()
	// A JVM that is killed leaves the native libraries that it unpacked.
	flags := slices.Concat(harness.QuickStart, []string{"-Dlog4j2.level=WARN", "-Djava.io.tmpdir=" + j.dir})
	j.cmd = harness.Java(j.version, flags, j.class, filepath.Join(j.dir, "properties"))
	j.cmd.Stdout, j.cmd.Stderr = output, output
	rig.DieWithParent(j.cmd)
	must(j.t, j.cmd.Start())
}

// kill is kill -9. It does nothing to a program that was killed before.
func (j *jvm) kill() {
	_ = j.cmd.Process.Kill()
	_ = j.cmd.Wait() // it reports the signal
}

// output returns all that the program has printed, in all its runs.
func (j *jvm) output() string {
	out, _ := os.ReadFile(filepath.Join(j.dir, "output"))
	return string(out)
}
