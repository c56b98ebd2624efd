// Package harness is what the suites share: what test/install put on this machine, Apache Kafka, and a built klamm.
package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
)

// The versions of Apache Kafka that are installed.
const (
	Kafka44 = "4.4.0"
	Kafka41 = "4.1.0" // Connect alone, with the file connectors and MirrorMaker 2
	Kafka23 = "2.3.0"
)

// Cache returns the path of something that test/install installs: under $KLAMM_TEST_CACHE, or else under
// klamm-test in the user's cache directory.
func Cache(elements ...string) string {
	root := os.Getenv("KLAMM_TEST_CACHE")
	if root == "" {
		cache, _ := os.UserCacheDir()
		root = filepath.Join(cache, "klamm-test")
	}
	return filepath.Join(append([]string{root}, elements...)...)
}

// Require returns an error that says what to do if something of the cache is missing.
func Require(elements ...string) error {
	if _, err := os.Stat(Cache(elements...)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing: run test/install", Cache(elements...))
	}
	return nil
}

// Classpath returns the jars of a version of Kafka.
func Classpath(version string) string { return Cache("kafka-"+version, "libs", "*") }

// QuickStart are JVM flags for a program that runs for seconds, not minutes.
var QuickStart = []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}

// Java returns the command that runs a main class of a version of Kafka on the JVM of $JAVA_HOME or of the path.
func Java(version string, flags []string, class string, args ...string) *exec.Cmd {
	java := "java"
	if home := os.Getenv("JAVA_HOME"); home != "" {
		java = filepath.Join(home, "bin", "java")
	}
	return exec.Command(java, slices.Concat(flags, []string{"-cp", Classpath(version), class}, args)...)
}

// Kafka returns the Apache Kafka 4.4 broker, run with these JVM flags, for one cluster.
func Kafka(flags []string) rig.Program {
	clusterID := protocol.NewUUID().String()
	return rig.Program{
		Name: "Kafka",
		Format: func(file string) *exec.Cmd {
			return Java(Kafka44, QuickStart, "kafka.tools.StorageTool", "format", "-t", clusterID, "-c", file)
		},
		Server: func(file string) *exec.Cmd {
			return Java(Kafka44, append([]string{"-Dlog4j2.level=WARN"}, flags...), "kafka.Kafka", file)
		},
	}
}

// LoneBroker returns the properties that let a single Kafka broker create its internal topics.
func LoneBroker() map[string]string {
	return map[string]string{
		"offsets.topic.replication.factor": "1", "transaction.state.log.replication.factor": "1", "transaction.state.log.min.isr": "1",
	}
}
