package interop

import (
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/klamm-io/klamm/test/harness"
)

// script is a client behind one of the drivers in testdata.
func script(codecs []string, interpreter, file string) client {
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(interpreter, append([]string{"testdata/" + file}, args...)...)
		cmd.Env = append(os.Environ(), "NODE_PATH="+harness.Cache("node", "node_modules"))
		return cmd
	}
	return client{
		codecs: codecs,
		produce: func(t *testing.T, topic, codec string, records []string) {
			run(t, command("produce", server, topic, codec), records...)
		},
		consume: func(t *testing.T, topic, group string, count int) []string {
			return run(t, command("consume", server, topic, group, strconv.Itoa(count)))
		},
	}
}

var python = harness.Cache("python", "bin", "python")

func TestConfluentKafkaPython(t *testing.T) { script(allCodecs, python, "confluent.py").test(t) }

func TestKafkaPython(t *testing.T) { script(allCodecs, python, "kafka_python.py").test(t) }

func TestKafkaJS(t *testing.T) { script(allCodecs[:3], "node", "kafkajs.js").test(t) }

func TestKcat(t *testing.T) {
	client{
		codecs: allCodecs,
		produce: func(t *testing.T, topic, codec string, records []string) {
			run(t, exec.Command("kcat", "-b", server, "-P", "-t", topic, "-K:", "-X", "compression.codec="+codec), records...)
		},
		consume: func(t *testing.T, topic, group string, count int) []string {
			return run(t, exec.Command("kcat", "-b", server, "-G", group, "-K:", "-c", strconv.Itoa(count), "-X", "auto.offset.reset=earliest", topic))
		},
	}.test(t)
}
