package examples

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

// Each example reads the batch a to e, and is killed at c. Then f arrives, and the example starts again.
func TestAConsumerIsKilledMidBatch(t *testing.T) {
	programs := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", programs, "./...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for example, want := range map[string]string{
		"at-most-once":  "abf",
		"at-least-once": "ababcdef",
		"exactly-once":  "abcdef",
	} {
		t.Run(example, func(t *testing.T) {
			t.Parallel()
			// The test's cached result depends on the files that it looks at.
			if _, err := os.Stat(filepath.Join(example, "main.go")); err != nil {
				t.Fatal(err)
			}
			if got := receiptsAfterACrash(t, filepath.Join(programs, example)); got != want {
				t.Errorf("the receipts are %q, want %q", got, want)
			}
		})
	}
}

// receiptsAfterACrash returns the first letter of each committed receipt.
func receiptsAfterACrash(t *testing.T, program string) (letters string) {
	cluster := klammtest.NewCluster(t, 1)
	conn := rig.Dial(t, cluster.Addr(1))
	conn.Create(rig.Topic{Name: "orders", Partitions: 1})
	conn.Create(rig.Topic{Name: "receipts", Partitions: 1})
	// No pipe holds the third order, so the program stands still while printing it, until the test reads on.
	conn.Write("orders", 0, "a", "b", strings.Repeat("c", 512<<10), "d", "e")

	output, kill := start(t, program, cluster.Addr(1))
	if printed, err := bufio.NewReader(output).ReadString('c'); printed != "a\nb\nc" {
		t.Fatalf("the program printed %q: %v", printed, err)
	}
	kill()
	if _, written := conn.StableOffset("receipts", 0); written != 2 {
		t.Fatalf("%d receipts were written before the crash, want 2", written)
	}

	end := conn.Write("orders", 0, "f") + 1
	output, kill = start(t, program, cluster.Addr(1))
	defer kill()
	if _, err := bufio.NewReader(output).ReadString('f'); err != nil {
		t.Fatal(err)
	}
	admin := kadm.NewClient(rig.NewClient(t, cluster.Addrs()))
	rig.Eventually(t, func() error {
		offsets, err := admin.FetchOffsets(t.Context(), filepath.Base(program))
		if committed, _ := offsets.Lookup("orders", 0); committed.At != end {
			return fmt.Errorf("the group is at offset %d, want %d: %w", committed.At, end, err)
		}
		// At most once, the commit comes before the receipt.
		if letters = receipts(t, cluster.Addrs()); !strings.HasSuffix(letters, "f") {
			return fmt.Errorf("the receipts are %q", letters)
		}
		return nil
	})
	return letters
}

func receipts(t *testing.T, brokers []string) (letters string) {
	for _, value := range rig.ReadCommitted(t, brokers, "receipts", 1)[0] {
		letters += value[:1]
	}
	return letters
}

// start runs a program. Kill is kill -9, and waits for it to be gone.
func start(t *testing.T, program, broker string) (output io.Reader, kill func()) {
	ctx, cancel := context.WithCancel(rig.Context(t))
	cmd := exec.CommandContext(ctx, program, "-brokers", broker)
	cmd.Stderr = t.Output()
	rig.DieWithParent(cmd)
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	kill = func() {
		cancel()
		_ = cmd.Wait() // it reports the signal
	}
	t.Cleanup(kill)
	if err != nil {
		t.Fatal(err)
	}
	return output, kill
}
