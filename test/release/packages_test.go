//go:build linux

package release

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"testing"
)

func TestPackages(t *testing.T) {
	must(t, try(shell(t, clone, "packaging/build linux/"+runtime.GOARCH), ".deb"))
	dist := filepath.Join(clone, "dist")
	must(t, try(shell(t, dist, "sha256sum --check SHA256SUMS"), ".tar.gz: OK"))

	t.Run("archive", func(t *testing.T) {
		isolate(t)
		user := newStranger(t, ".")
		must(t, try(user.shell("tar --strip-components 1 -xf "+dist+"/*.tar.gz && cat THIRD-PARTY-LICENSES"), "github.com/twmb/franz-go"))
		must(t, try(user.shell("klamm version"), "commit "+commit))
		program, err := elf.Open(filepath.Join(user.home, "klamm"))
		must(t, err)
		defer program.Close()
		if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Error("the binary is not static")
		}
		node := launch(t, user.shell("exec klamm server server.properties")).awaitReady(t)
		must(t, try(user.shell("echo hello | klamm console-producer --topic t; klamm console-consumer --topic t --from-beginning --max-messages 1"), "hello"))
		node.stop(t)
	})

	t.Run("deb", func(t *testing.T) {
		isolate(t)
		root := func(line, want string) { t.Helper(); must(t, try(shell(t, dist, line), want)) }
		// dpkg really installs it, and only this test sees the changes.
		if err := try(shell(t, t.TempDir(), `mount -t tmpfs changes "$PWD"; cd "$PWD"; mount -t tmpfs run /run; for dir in etc usr var; do
			mkdir $dir $dir.work; mount -t overlay -o lowerdir=/$dir,upperdir=$dir,workdir=$dir.work overlay /$dir; done; umount --lazy "$PWD"`), ""); err != nil {
			t.Skipf("this machine cannot mount overlays: %v", err)
		}
		root("dpkg --install *.deb", "systemctl enable --now klamm")
		root("systemd-analyze verify /usr/lib/systemd/system/klamm.service", "")

		unit := shipped(t, "packaging/debian/klamm.service")
		key := func(name string) string {
			return regexp.MustCompile("(?m)^" + name + "=(.*)$").FindStringSubmatch(unit)[1]
		}
		start := func() *server {
			line := "exec setpriv --pdeathsig KILL --clear-groups --reuid " + key("User") + " --regid " + key("Group") + " " + key("ExecStart")
			return launch(t, shell(t, key("WorkingDirectory"), line)).awaitReady(t)
		}
		node, user := start(), newStranger(t, "/usr/bin")
		must(t, try(user.shell("klamm version"), "commit "+commit))
		must(t, try(user.shell("kafka-topics.sh --create --topic t && echo hello | kafka-console-producer --topic t"), "Created"))
		if try(user.shell("cat /etc/klamm/server.properties"), "") == nil {
			t.Error("any user can read the settings")
		}
		node.stop(t)

		root("echo num.partitions=7 >>/etc/klamm/server.properties && dpkg --install *.deb", "systemctl restart klamm")
		node = start()
		must(t, try(user.shell("kafka-console-consumer.sh --topic t --from-beginning --max-messages 1"), "hello"))
		must(t, try(user.shell("klamm topics --create --topic u && klamm topics --describe --topic u"), "PartitionCount: 7"))
		node.stop(t)

		root("dpkg --purge klamm", "The data in /var/lib/klamm is kept")
		root("test ! -e /usr/bin/klamm -a ! -L /usr/bin/kafka-topics.sh -a ! -e /etc/klamm && ls /var/lib/klamm", "t-0")
	})
}

// testdata/user is a program written against the first release. It is never edited to follow a change.
func TestAnotherModuleUsesTheGoAPI(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/user")))
	example := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(shipped(t, "docs/getting-started.md"))[1]
	must(t, os.WriteFile(filepath.Join(dir, "manual_test.go"), []byte(example), 0o600))
	// The checkout, with the usual flags, is compiled already.
	checkout, err := filepath.Abs("../..")
	must(t, err)
	must(t, try(shell(t, dir, `unset GOFLAGS CGO_ENABLED
		go mod init example.com/shop
		go mod edit -require github.com/klamm-io/klamm@v0.0.0 -replace 'github.com/klamm-io/klamm=`+checkout+`'
		cp `+clone+`/go.sum .
		go test -mod=mod -vet=off -v .`), "--- PASS: TestOrders"))
}
