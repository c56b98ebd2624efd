package config

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

const ensemble = "dataDir=. clientPort=2181 tickTime=2000 server.1=a:2888:3888 server.2=b:2888:3888 server.3=[::1]:2888:3888:participant "

func linesOf(words string) string { return strings.Join(strings.Fields(words), "\n") + "\n" }

func loadZooKeeper(t *testing.T, text, myID string) (*Node, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{"zk.properties": text, "myid": myID} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return LoadZooKeeper(Sources{File: "zk.properties", Environ: []string{"KLAMM_NODE_ID=7"}})
}

func TestAnEnsemblesFileMakesAController(t *testing.T) {
	node, err := loadZooKeeper(t, linesOf(ensemble+"server.2=b:2888:3888;127.0.0.1:2182 dataLogDir=log delete.topic.enable=false"), "2\n")
	if err != nil {
		t.Fatal(err)
	}
	if node.ID != 2 || node.IsBroker || node.MetadataLogDir != "log" || node.Static().Bool("delete.topic.enable") ||
		!slices.Equal(node.Voters, []Voter{{1, "a:2888"}, {2, "b:2888"}, {3, "[::1]:2888"}}) ||
		node.Listeners[0].Address() != "b:2888" || node.Listeners[1].Address() != "127.0.0.1:2182" ||
		len(node.Warnings) != 0 || len(node.Notes) != 1 || !strings.HasSuffix(node.Notes[0], ": tickTime") {
		t.Errorf("got %+v", node)
	}
}

func TestFilesAsPeopleSaveThemGiveTheSameNode(t *testing.T) {
	inUTF16 := func(text string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			data = append(data, byte(unit), byte(unit>>8))
		}
		return string(data)
	}
	loadBoth := func(save, saveID func(string) string) []*Node {
		controller, err := loadZooKeeper(t, save(linesOf(ensemble)), saveID("2\n"))
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile("server.properties", []byte(save(linesOf("broker.id=2 zookeeper.connect=a:2181,b/kafka port=9095"+stockTuning))), 0o600); err != nil {
			t.Fatal(err)
		}
		broker, err := Load(Sources{File: "server.properties"})
		if err != nil {
			t.Fatal(err)
		}
		return []*Node{controller, broker}
	}
	want := loadBoth(strings.Clone, strings.Clone)
	for name, save := range map[string]func(string) string{
		"BOM":             func(text string) string { return "\ufeff" + text },
		"UTF-16":          inUTF16,
		"no last newline": strings.TrimSpace,
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"CR":              strings.NewReplacer("\n", "\r").Replace,
		"trailing spaces": strings.NewReplacer("\n", " \t\u00a0\n\n").Replace,
		"colons":          strings.NewReplacer("=", " : ").Replace,
		"continuations":   strings.NewReplacer("=", "=\\\r\n  ", ",", ",\\\n  ").Replace,
	} {
		if got := loadBoth(save, save); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v and %+v", name, got[0], got[1])
		}
	}
}

func TestFaultsInZooKeepersFilesNameTheirCause(t *testing.T) {
	for _, c := range [][3]string{
		{ensemble, "two", `myid:1: must hold only the N`},
		{ensemble, "", `myid:1: must hold only the N`},
		{ensemble, "4", "has no server.4, though myid holds 4"},
		{ensemble + "server.4=d", "1", "zk.properties:7: server.4: must be of the form"},
		{ensemble + "server.4=d:2888:3888:observer", "1", "zk.properties:7: server.4: every controller"},
		{ensemble + "peerType=observer", "1", "zk.properties:7: peerType: every controller"},
		{ensemble + "secureClientPort=2281", "1", "zk.properties:7: secureClientPort: cannot be honoured"},
		{ensemble + "authProvider.1=x", "1", "zk.properties:7: authProvider.1: cannot be honoured"},
		{ensemble + "quorum.auth.enableSasl=true", "1", "zk.properties:7: quorum.auth.enableSasl: cannot be honoured"},
		{ensemble + "weight.1=2", "1", "zk.properties:7: weight.1: cannot be honoured"},
		{ensemble + "log.dirs=x", "1", "zk.properties:7: log.dirs: belongs in a server.properties"},
		{ensemble + "clientPort=2888 clientPortAddress=a", "1", "the same port"},
		{"dataDir=. clientPort=x", "", `zk.properties:2: clientPort: "x" must be a port`},
		{"datadir=. clientPort=1", "", "zk.properties:1: datadir: unknown setting, ignored (did you mean dataDir?)"},
		{"dataDir=.", "", "zk.properties: clientPort must be set"},
	} {
		if _, err := loadZooKeeper(t, linesOf(c[0]), c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s with myid %q: got %v, want %s", c[0], c[1], err, c[2])
		}
	}
	if err := os.Mkdir("version-2", 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadZooKeeper(Sources{File: "zk.properties"}); err == nil || !strings.Contains(err.Error(), "real ZooKeeper") {
		t.Errorf("with a ZooKeeper's data: %v", err)
	}
}

func TestABrokersFileOfKafka2(t *testing.T) {
	node := mustLoad(t, "broker.id=0 zookeeper.connect=a,b:2182/x/ host.name=10.0.0.1 port=9095 advertised.host.name=k zookeeper.set.acl=false")
	if node.IsController || node.Chroot != "/x" || !slices.Equal(node.Bootstrap, []string{"a:2181", "b:2182"}) ||
		node.Listeners[0].Address() != "10.0.0.1:9095" || node.Advertised[0].Address() != "k:9095" || len(node.Warnings) != 0 {
		t.Errorf("got %+v", node)
	}
	node = mustLoad(t, "port=1 listeners=PLAINTEXT://a:2 advertised.port=3")
	if node.Listeners[0].Address() != "a:2" || node.Advertised[0].Address() != "a:3" || len(node.Warnings) != 1 {
		t.Errorf("got %+v", node)
	}
	for settings, cause := range map[string]string{
		"zookeeper.connect=a/x,b/x":                  "with the path only at the end",
		"zookeeper.connect=a process.roles=broker":   "does not go with process.roles",
		"zookeeper.connect=a zookeeper.set.acl=true": "cannot be honoured",
	} {
		if _, err := loadFile(t, "broker.id=1 "+settings, Sources{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %s", settings, err, cause)
		}
	}
}
