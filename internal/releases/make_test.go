package releases

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

var release = flag.String("release", "", "keep this build's data as testdata/`NAME`.zip")

// Nothing here expires but the open transaction, which no setting can keep.
const nodeProperties = `listeners=SASL_PLAINTEXT://127.0.0.1:0
http.listener=
security.inter.broker.protocol=SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
sasl.mechanism.inter.broker.protocol=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="admin" user_admin="admin";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin
log.retention.ms=-1
offsets.retention.minutes=2147483647
log.cleaner.delete.retention.ms=9000000000000
log.cleaner.backoff.ms=20
log.dir.reserve.bytes=0
offsets.topic.num.partitions=2
transaction.state.log.num.partitions=2
metadata.log.max.record.bytes.between.snapshots=2048
`

const adminProperties = `security.protocol=SASL_PLAINTEXT
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="admin";
`

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

const samples = 60

// sample is the record at an offset of each codec's topic.
func sample(topic string, offset int) *kgo.Record {
	return &kgo.Record{
		Topic: topic, Key: fmt.Append(nil, offset), Value: bytes.Repeat(fmt.Append(nil, topic, offset), 20),
		Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{byte(offset)}}}, Timestamp: time.Date(2020, 1, 1, 0, 0, offset, 0, time.UTC),
	}
}

func TestThisBuildOpensItsOwn(t *testing.T) {
	var archive []byte
	if !t.Run("make", func(t *testing.T) { archive = makeRelease(t) }) || !t.Run("open", func(t *testing.T) { checkRelease(t, archive) }) || *release == "" {
		return
	}
	file, err := os.OpenFile(filepath.Join("testdata", *release+".zip"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	_, err = file.Write(archive)
	must(t, errors.Join(err, file.Close()))
}

func makeRelease(t *testing.T) []byte {
	dir := t.TempDir()
	t.Chdir(dir)
	for name, content := range map[string]string{"main": nodeProperties + "log.dirs=main", "source": nodeProperties + "log.dirs=source", "admin": adminProperties} {
		must(t, os.WriteFile(name+".properties", []byte(content), 0o600))
	}
	s, source := start(t, "main"), start(t, "source")
	s.makeTopics()
	s.makeGroups()
	s.makeAccess()
	s.makeLink(source)
	s.makeTransactions()
	must(t, errors.Join(s.Stop(), source.Stop()))

	must(t, filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(name); bytes.Contains(content, []byte(dir)) {
			return fmt.Errorf("%s names a path of this machine", name)
		}
		return err
	}))
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	must(t, errors.Join(writer.AddFS(os.DirFS(".")), writer.Close()))
	return archive.Bytes()
}

func (s *site) makeTopics() {
	for name, codec := range codecs {
		s.tool("topics --create --config internal.segment.bytes=8192 --config index.interval.bytes=1 --topic " + name)
		client := s.client(kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
		for offset := range samples {
			client.Produce(s.t.Context(), sample(name, offset), nil)
			if offset%10 == 9 {
				must(s.t, client.Flush(rig.Context(s.t)))
			}
		}
	}
	client := s.client()
	s.tool("topics --create --topic unwritten --partitions 3 --config deletion.protection=true")
	s.tool("topics --create --topic deleted")
	s.write(client, "deleted", "a=1")
	s.tool("topics --delete --topic deleted")
	s.tool("topics --create --topic trimmed")
	s.write(client, "trimmed", "a=1", "b=2", "c=3")
	must(s.t, os.WriteFile("trim.json", []byte(`{"version": 1, "partitions": [{"topic": "trimmed", "partition": 0, "offset": 2}]}`), 0o600))
	s.tool("delete-records --offset-json-file trim.json")
	must(s.t, os.Remove("trim.json"))

	s.tool("topics --create --topic compacted --config cleanup.policy=compact --config max.compaction.lag.ms=50")
	s.write(client, "compacted", "a=1", "b=1", "c=1", "a=2", "b", "end=1")
	rig.Eventually(s.t, func() error {
		if records := s.read("compacted", "end"); len(records) != 4 {
			return fmt.Errorf("not compacted: %s", pairs(records))
		}
		return nil
	})
	s.tool("configs --alter --entity-type brokers --entity-default --add-config message.max.bytes=2000000")
}

func (s *site) makeGroups() {
	for group, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		client := s.client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics("gzip"), kgo.DisableAutoCommit())...)
		must(s.t, client.CommitRecords(rig.Context(s.t), client.PollRecords(rig.Context(s.t), 7).Records()...))
		client.Close()
	}
	s.tool("configs --alter --entity-type groups --entity-name consumer --add-config consumer.session.timeout.ms=50000")
}

func (s *site) makeAccess() {
	s.tool("configs --alter --user ann --add-config SCRAM-SHA-256=[password=tea],SCRAM-SHA-512=[password=cake]")
	s.tool("configs --alter --user ann --add-config producer_byte_rate=1000000")
	s.tool("acls --add --allow-principal User:ann --operation Read --topic *")
	s.tool("acls --add --deny-principal User:ann --operation Read --topic z --resource-pattern-type prefixed")
}

func (s *site) makeLink(source *site) {
	source.tool("topics --create --topic orders")
	source.write(source.client(), "orders", "a=1", "b=2")
	s.tool("link create east --prefix east. --bandwidth 5000000 --source-config admin.properties --source " + source.Addr())
	rig.Eventually(s.t, func() error {
		if !strings.Contains(s.tool("topics --list"), "east.orders") {
			return errors.New("there is no mirror")
		}
		return nil
	})
	s.read("east.orders", "b")
	s.tool("link pause east")
	s.tool("link alter east --force --source 127.0.0.1:0") // later, the present port may be anyone's
}

func (s *site) makeTransactions() {
	s.tool("topics --create --topic transactions")
	client := s.client(kgo.TransactionalID("shop"), kgo.TransactionTimeout(10*time.Minute))
	for _, step := range []struct {
		record string
		end    kgo.TransactionEndTry
	}{{"committed=1", kgo.TryCommit}, {"aborted=1", kgo.TryAbort}} {
		must(s.t, client.BeginTransaction())
		s.write(client, "transactions", step.record)
		must(s.t, client.EndTransaction(rig.Context(s.t), step.end))
	}
	must(s.t, client.BeginTransaction())
	s.write(client, "transactions", "open=1")
}
