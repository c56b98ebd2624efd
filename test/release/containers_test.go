//go:build linux

package release

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.yaml.in/yaml/v3"

	"github.com/klamm-io/klamm/internal/node"
	"github.com/klamm-io/klamm/internal/rig"
)

// engine stands in for one of containers. It runs the Dockerfile's command with a container's variables, in which it
// changes only each host:port, to a free port of loopback, and the path of the volume.
type engine struct {
	t         *testing.T
	names     []string          // of the containers, as they resolve
	published map[string]string // localhost:port to name:port
	addresses map[string]string // name:port to where it really is
}

func newEngine(t *testing.T, names ...string) *engine {
	return &engine{t: t, names: names, published: map[string]string{}, addresses: map[string]string{}}
}

// resolve returns where an address leads, for the container self, or with "" for the host.
func (e *engine) resolve(self, address string) string {
	host, port, _ := strings.Cut(address, ":")
	if host == "" || host == "0.0.0.0" {
		address = self + ":" + port
	} else if target, ok := e.published[address]; ok {
		address = target
	} else if !slices.Contains(e.names, host) {
		e.t.Fatalf("%s is neither a container's address nor a published port", address)
	}
	if e.addresses[address] == "" {
		port, release, err := node.ReservePort()
		must(e.t, err)
		e.t.Cleanup(release)
		e.addresses[address] = "127.0.0.1:" + strconv.Itoa(port)
	}
	return e.addresses[address]
}

func (e *engine) instructions(name string) (arguments []string) {
	for _, match := range regexp.MustCompile("(?m)^"+name+" (.*)$").FindAllStringSubmatch(shipped(e.t, "Dockerfile"), -1) {
		arguments = append(arguments, match[1])
	}
	return arguments
}

func (e *engine) run(self, volume string, variables map[string]string) *server {
	if want := e.instructions("VOLUME")[0]; volume != want {
		e.t.Fatalf("the volume of %s is at %q, not %s", self, volume, want)
	}
	dir := e.t.TempDir()
	localize := func(text string) string {
		text = strings.ReplaceAll(text, volume, dir)
		return regexp.MustCompile(`[a-z0-9.-]*:[0-9]+`).ReplaceAllStringFunc(text, func(address string) string { return e.resolve(self, address) })
	}
	environ := append(e.instructions("ENV"), "PATH="+filepath.Dir(binary)+":/usr/bin:/bin")
	for name, value := range variables {
		environ = append(environ, name+"="+value)
	}
	for i := range environ {
		environ[i] = localize(environ[i])
	}
	var command []string
	must(e.t, json.Unmarshal([]byte(e.instructions("CMD")[0]), &command))
	if !slices.ContainsFunc(environ, func(variable string) bool { return strings.Contains(variable, "LISTENERS=") }) {
		command[2] = localize(command[2]) // the addresses that it falls back on
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, environ
	rig.DieWithParent(cmd)
	return launch(e.t, cmd)
}

// expectCluster writes and reads through the first address, and checks that a client is told of them all, and no other.
func (e *engine) expectCluster(topic string, addresses ...string) {
	e.t.Helper()
	var want []string
	for _, address := range addresses {
		want = append(want, e.resolve("", address))
	}
	admin := kadm.NewClient(rig.NewClient(e.t, want[:1]))
	rig.Eventually(e.t, func() error {
		brokers, err := admin.ListBrokers(e.t.Context())
		var got []string
		for _, b := range brokers {
			got = append(got, fmt.Sprintf("%s:%d", b.Host, b.Port))
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("a client is told %v, not %v: %w", got, want, err)
		}
		return nil
	})
	must(e.t, try(e.tools(addresses[0], "echo hello | klamm console-producer --topic "+topic+
		"; klamm console-consumer --from-beginning --max-messages 1 --group g --topic "+topic), "hello"))
}

func (e *engine) tools(address, line string) *exec.Cmd {
	cmd := shell(e.t, e.t.TempDir(), line)
	cmd.Env = []string{"PATH=" + filepath.Dir(binary), "KLAMM_BOOTSTRAP_SERVER=" + e.resolve("", address)}
	return cmd
}

func (e *engine) expectOK(address, path string) {
	e.t.Helper()
	web := rig.NewWeb(e.t, "http://"+e.resolve("", address))
	rig.Eventually(e.t, func() error { // as a probe would
		if reply := web.Get(path); reply.Status != http.StatusOK {
			return fmt.Errorf("%s%s answers %d", address, path, reply.Status)
		}
		return nil
	})
}

// composeUp starts the services of a compose file, with another prefix in the place of KLAMM_.
func composeUp(t *testing.T, file, prefix string) *engine {
	var compose struct {
		Services map[string]struct {
			Environment    map[string]string
			Ports, Volumes []string
		}
	}
	must(t, yaml.Unmarshal([]byte(strings.ReplaceAll(file, "KLAMM_", prefix)), &compose))
	e := newEngine(t, slices.Collect(maps.Keys(compose.Services))...)
	for name, service := range compose.Services {
		for _, mapping := range service.Ports {
			parts := strings.Split(mapping, ":")
			e.published["localhost:"+parts[len(parts)-2]] = name + ":" + parts[len(parts)-1]
		}
	}
	var nodes []*server
	for name, service := range compose.Services {
		_, volume, _ := strings.Cut(service.Volumes[0], ":")
		nodes = append(nodes, e.run(name, volume, service.Environment))
	}
	for _, n := range nodes {
		if out := n.awaitReady(t).output(); strings.Contains(out, "unknown setting") {
			t.Errorf("a variable is ignored:\n%s", out)
		}
	}
	return e
}

func TestTheComposeFileServesTheHostAndContainers(t *testing.T) {
	for _, prefix := range []string{"KLAMM_", "KAFKA_", "KAFKA_CFG_"} {
		t.Run(prefix, func(t *testing.T) {
			file := strings.ReplaceAll(shipped(t, "packaging/compose.yaml"), "KLAMM_BOOTSTRAP_SERVER", "FOR_TOOLS")
			e := composeUp(t, file, prefix)
			e.expectCluster("host", "localhost:9092", "localhost:9094", "localhost:9096")
			e.expectCluster("containers", "klamm-1:19092", "klamm-2:19092", "klamm-3:19092")
			e.expectOK("localhost:9680", "/")
		})
	}
}

func TestFilesWrittenForKafkasImagesWork(t *testing.T) {
	for _, image := range []string{"apache", "confluent", "bitnami"} {
		t.Run(image, func(t *testing.T) {
			file, err := os.ReadFile("testdata/" + image + ".yaml")
			must(t, err)
			e := composeUp(t, string(file), "KLAMM_")
			e.expectCluster("t", "localhost:9092")
			must(t, try(e.tools("kafka:29092", "klamm cluster cluster-id"), "the-id-of-"+image))
		})
	}
}

func TestTheImageRunsWithNoVariable(t *testing.T) {
	e := newEngine(t, "klamm")
	e.published["localhost:9092"] = "klamm:9092"
	e.run("klamm", "/var/lib/klamm", nil).awaitReady(t)
	e.expectCluster("t", "localhost:9092")
	health := regexp.MustCompile(`http://127.0.0.1(:\d+)(/\w+)`).FindStringSubmatch(e.instructions("HEALTHCHECK")[0])
	e.expectOK("klamm"+health[1], health[2])
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		PublishNotReadyAddresses bool   `yaml:"publishNotReadyAddresses"`
		ServiceName              string `yaml:"serviceName"`
		PodManagementPolicy      string `yaml:"podManagementPolicy"`
		Replicas                 int
		Template                 struct {
			Spec struct{ Containers []container }
		}
	}
}

type container struct {
	Env []struct {
		Name, Value string
		ValueFrom   map[string]map[string]string `yaml:"valueFrom"`
	}
	VolumeMounts []map[string]string `yaml:"volumeMounts"`
	Readiness    probe               `yaml:"readinessProbe"`
	Liveness     probe               `yaml:"livenessProbe"`
}

// variables returns those of one pod of a StatefulSet, in the namespace shop.
func (c container) variables(set string, index int) map[string]string {
	fields := map[string]string{
		"metadata.name": fmt.Sprint(set, "-", index), "metadata.namespace": "shop", "metadata.labels['apps.kubernetes.io/pod-index']": strconv.Itoa(index),
	}
	all := map[string]string{}
	for _, variable := range c.Env {
		value := variable.Value + fields[variable.ValueFrom["fieldRef"]["fieldPath"]]
		for name, earlier := range all {
			value = strings.ReplaceAll(value, "$("+name+")", earlier)
		}
		all[variable.Name] = value
	}
	return all
}

func TestTheStatefulSetFormsAClusterAndGrows(t *testing.T) {
	var set manifest
	namesUnreadyPods := map[string]bool{}
	for document := range strings.SplitSeq(shipped(t, "packaging/kubernetes.yaml"), "\n---\n") {
		var m manifest
		must(t, yaml.Unmarshal([]byte(document), &m))
		switch m.Kind {
		case "StatefulSet":
			set = m
		case "Service":
			namesUnreadyPods[m.Metadata.Name] = m.Spec.PublishNotReadyAddresses
		}
	}
	if set.Spec.PodManagementPolicy != "Parallel" || !namesUnreadyPods[set.Spec.ServiceName] {
		t.Fatal("the pods must start together, and find each other before they are ready")
	}
	e, pod := newEngine(t), set.Spec.Template.Spec.Containers[0]
	var addresses []string
	for i := range set.Spec.Replicas + 1 {
		e.names = append(e.names, fmt.Sprintf("%s-%d.%s.shop.svc", set.Metadata.Name, i, set.Spec.ServiceName))
		addresses = append(addresses, e.names[i]+":9092")
	}
	start := func(i int) *server {
		return e.run(e.names[i], pod.VolumeMounts[0]["mountPath"], pod.variables(set.Metadata.Name, i))
	}
	var pods []*server
	for i := range set.Spec.Replicas {
		pods = append(pods, start(i))
	}
	for i, p := range pods {
		p.awaitReady(t)
		e.expectOK(e.names[i]+":9680", pod.Readiness.HTTPGet.Path)
		e.expectOK(e.names[i]+":9680", pod.Liveness.HTTPGet.Path)
	}
	e.expectCluster("before", addresses[:len(pods)]...)
	start(len(pods)).awaitReady(t)
	e.expectCluster("after", addresses...)
	rig.Eventually(t, func() error { return try(e.tools(addresses[0], "klamm cluster status"), "") })
}
