package oracle

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// TestTools plays each script four times. Klamm's tools must print what Kafka's do on each broker, and Kafka's tools
// the same on both brokers.
func TestTools(t *testing.T) {
	java := javaTools(t)
	for _, c := range []struct {
		name          string
		pair          *pair
		brokersDiffer string // the commands whose output is not compared between brokers
		script        func(u *user)
	}{
		{"topics", single, `--all|api-versions`, topicTools},
		{"records", single, `^$`, recordTools},
		{"groups", single, `^$`, groupTools},
		{"new-groups", single, `^$`, newGroupTools},
		{"load", single, `^$`, loadTools},
		{"deletion", single, `^$`, deletionTools},
		{"quotas", single, `^$`, quotaTools},
		{"security", guarded, `^$`, securityTools},
		{"moves", triple, `^$`, moveTools},
		{"quorum", triple, `features .*describe|api-versions`, quorumTools},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.pair.compare(t, func(s *side) {
				for _, p := range s.compareTools(java, c.script) {
					s.note(p.command, p.lines, varies(`.`).when(regexp.MustCompile(c.brokersDiffer).MatchString(p.command)))
				}
			})
		})
	}
}

// Kafka gives every new cluster a dynamic default for min.insync.replicas, which shows as each topic's setting.
const topicNoise = `TopicId: \S+|min.insync.replicas=1,?`

func topicTools(u *user) {
	u.createTopic("a", "--partitions 2 --config retention.ms=777777777")
	u.createTopic("b", "--replica-assignment 1")
	u.run("topics --list --topic @.*")
	u.run("topics --list --topic @none")
	u.run("topics --alter --topic @b --partitions 2")
	u.runUntil(`Partition: 1`, "topics --describe --topic @b", topicNoise)
	u.run("topics --describe --topic @a --topics-with-overrides", topicNoise)
	u.run("topics --describe --topic @a --at-min-isr-partitions")
	u.run("configs --alter --topic @a --add-config cleanup.policy=[compact,delete],segment.ms=99999999 --delete-config retention.ms")
	u.runUntil(`segment.ms`, "configs --describe --entity-type topics --entity-name @a")
	u.run("configs --describe --topic @a --all")
	u.run("broker-api-versions", `.*(UNSUPPORTED|UNKNOWN).*`, `,\n?$`)
	u.run("topics --delete --topic @.*")
	u.runUntil(`\A\n\z`, "topics --list --topic @.*")
}

func recordTools(u *user) {
	u.createTopic("t", "--partitions 3")
	for i := range 30 {
		u.input += fmt.Sprintf("h:%d,null:~\tkey-%d\t%s\r\n", i, i, []string{"~", "", "ünï\tcode"}[i%3])
	}
	u.run("console-producer --topic @t --reader-property parse.key=true --reader-property parse.headers=true --reader-property null.marker=~")
	print := func(fields string) string {
		return " --formatter-property print." + strings.ReplaceAll(fields, " ", "=true --formatter-property print.") + "=true"
	}
	// Kafka's tool never finds a record's epoch, and so commits none either.
	u.runUnordered("console-consumer --topic @t --from-beginning --max-messages 30"+print("timestamp partition offset epoch headers key"), `\d{13}`, `Epoch:\w+`)
	u.run("console-consumer --topic @t --partition 1 --offset 2 --max-messages 2 --formatter-property key.separator=| --formatter-property null.literal=-" + print("key"))
	u.run("get-offsets --topic @t")
	u.run("get-offsets --topic-partitions @t:1-3 --time -2")
	u.run("get-offsets --topic @t --partitions 0,2 --time 1")
	u.runUnordered("log-dirs --describe --topic-list @t", `"logDir":"[^"]*"|"size":\d+|"partition":"@t-\d"`)

	u.createTopic("n", "")
	u.input = "?\u00e9\x01\n@AAA\n"
	u.run("console-producer --topic @n --compression-codec --sync")
	for _, kind := range []string{"Integer", "Float", "Bytes"} {
		u.run("console-consumer --topic @n --partition 0 --offset earliest --max-messages 2 --formatter-property value.deserializer=org.apache.kafka.common.serialization." + kind + "Deserializer")
	}
}

func groupTools(u *user) {
	u.createTopic("t", "--partitions 1")
	u.input = "1\n2\n3\n4\n5\n"
	u.run("console-producer --topic @t")
	u.run("console-consumer --topic @t --group @g --from-beginning --max-messages 3")
	for _, view := range []string{"", "--members", "--state --verbose"} {
		u.run("consumer-groups --describe --group @g " + view)
	}
	u.run("consumer-groups --list --state empty --type", `^[^@G].*`)
	reset := "consumer-groups --reset-offsets --group @g "
	for _, how := range []string{"--to-earliest", "--to-latest", "--to-current", "--shift-by -1", "--to-offset 2", "--by-duration P1D", "--to-datetime 2001-01-01T00:00:00.000"} {
		u.run(reset + "--topic @t:0 --dry-run " + how)
	}
	u.run(reset + "--execute --from-file " + u.file("@t,0,4\n"))
	u.run("consumer-groups --describe --group @g --verbose")
	u.run(reset+"--all-topics --to-current --export --dry-run", `^\n`)

	member := u.join()
	defer member.Close()
	u.runUntil(`Stable`, "consumer-groups --describe --group @g --state")
	u.run("consumer-groups --describe --group @g", `kgo-\S+`)
	u.run("consumer-groups --describe --group @g --members --verbose", `kgo-\S+`)
	member.LeaveGroup()
	u.run("consumer-groups --delete-offsets --group @g --topic @t")
	u.run("consumer-groups --delete --group @g")
}

func loadTools(u *user) {
	const numbers = `-?\d+`
	u.createTopic("t", "")
	u.run("producer-perf-test --topic @t --num-records 10 --payload-monotonic --throughput -1 --warmup-records 2 --transactional-id @x --key-distribution range --record-key-range 3", numbers)
	u.runUntil(`CompleteCommit`, "transactions list --transactional-id-pattern @x", numbers)
	u.run("transactions describe --transactional-id @x", numbers+`|None`)
	u.run("transactions describe-producers --topic @t --partition 0", numbers)
	u.run("transactions find-hanging --topic @t")
	u.run("transactions forceTerminateTransaction --transactionalId @x")
	u.run("consumer-perf-test --topic @t --num-records 10", numbers)
	segment := filepath.Join(u.cluster.Node(1).DataDir(), u.prefix+"t-0", "00000000000000000000.log")
	u.run("dump-log --print-data-log --files "+segment, `/\S+|^baseOffset.*|(CreateTime|oordinatorEpoch): \d+`)

	// Both tools read one file, so that every number must agree.
	shared := strings.Replace(segment, u.prefix, u.name("java-"), 1)
	for _, flags := range []string{"", "--deep-iteration", "--print-data-log --skip-record-metadata"} {
		args := strings.Fields(flags + " --files " + shared)
		want, wantErr := u.tools("dump-log", "", args)
		if got, err := klammTools("dump-log", "", args); got != want || err != nil || wantErr != nil {
			u.t.Errorf("dump-log %s printed\n%s(%v), and not\n%s(%v)", flags, got, err, want, wantErr)
		}
	}
}

func moveTools(u *user) {
	const dirs = `"/[^"]*"`
	u.createTopic("t", "--replica-assignment 1")
	u.input = "x\n"
	u.run("console-producer --topic @t")
	u.run("reassign-partitions --generate --broker-list 2 --topics-to-move-json-file "+u.file(`{"version":1,"topics":[{"topic":"@t"}]}`), dirs)
	plan := u.file(`{"version":1,"partitions":[{"topic":"@t","partition":0,"replicas":[2,1]}]}`)
	u.run("reassign-partitions --execute --additional --throttle 10000000 --reassignment-json-file "+plan, dirs, `^Warning.*`)
	u.runUntil(`is completed`, "reassign-partitions --verify --preserve-throttles --reassignment-json-file "+plan)
	u.runUntil(`0:2`, "configs --describe --topic @t")
	u.runUntil(`Clearing`, "reassign-partitions --verify --reassignment-json-file "+plan)
	u.run("reassign-partitions --list")
	u.run("reassign-partitions --cancel --preserve-throttles --reassignment-json-file " + plan)
	u.run("leader-election --election-type preferred --path-to-json-file " + plan)
	u.run("leader-election --election-type preferred --topic @t --partition 0")
}

func deletionTools(u *user) {
	u.createTopic("t", "")
	u.input = "1\n2\n3\n"
	u.run("console-producer --topic @t")
	for _, offset := range []string{"1", "-1"} {
		u.run("delete-records --offset-json-file " + u.file(`{"version":1,"partitions":[{"topic":"@t","partition":0,"offset":`+offset+`}]}`))
		u.run("get-offsets --topic @t --time earliest")
	}
}

func newGroupTools(u *user) {
	u.createTopic("t", "")
	u.input = "1\n2\n3\n"
	u.run("console-producer --topic @t")
	u.run("console-consumer --topic @t --group @g --from-beginning --max-messages 2 --command-property group.protocol=consumer")
	u.run("consumer-groups --reset-offsets --group @g --all-topics --shift-by -1 --execute")
	defer u.join(kgo.ServerSideBalancer()).Close()
	u.runUntil(`Stable`, "consumer-groups --describe --group @g --state --verbose")
	const memberID = `^@g +\S+|\S+ +/127`
	u.run("consumer-groups --describe --group @g", memberID)
	u.run("consumer-groups --describe --group @g --members --verbose", memberID)
	u.run("consumer-groups --list --type consumer", `^[^@G].*`)
	u.run("configs --alter --group @g --add-config consumer.session.timeout.ms=50000")
	u.runUntil(`50000`, "configs --describe --group @g")
}

func quotaTools(u *user) {
	u.run("configs --alter --user @u --client @c --add-config producer_byte_rate=20000000")
	u.runUntil(`rate`, "configs --describe --entity-type users --entity-name @u --entity-type clients")
	u.run("configs --alter --user @u --client @c --delete-config producer_byte_rate")
	u.run("configs --alter --user @u --add-config SCRAM-SHA-512=[iterations=8192,password=secret]")
	u.runUntil(`8192`, "configs --describe --user @u")
	u.run("configs --alter --user @u --delete-config SCRAM-SHA-512")
}

// join returns a member of @g that reads @t and commits nothing.
func (u *user) join(options ...kgo.Opt) *kgo.Client {
	member, err := kgo.NewClient(append(options, kgo.SeedBrokers(u.address()), kgo.ConsumerGroup(u.prefix+"g"), kgo.ConsumeTopics(u.prefix+"t"), kgo.DisableAutoCommit())...)
	if err != nil {
		u.t.Fatal(err)
	}
	return member
}

func securityTools(u *user) {
	const list = "acls --list --resource-pattern-type match --topic @t --group @g --transactional-id @x"
	u.runUnordered("acls --add --allow-principal User:a --allow-principal User:b --operation Read --operation describeconfigs --topic @t")
	u.runUnordered("acls --add --deny-principal User:c --deny-host 10.0.0.1 --group @ --resource-pattern-type prefixed")
	u.runUnordered("acls --add --allow-principal User:@p --producer --idempotent --topic @t --transactional-id @x")
	u.runUnordered("acls --add --allow-principal User:q --consumer --topic @t --group @g")
	u.runUntil(`User:q`, "acls --list --group @g")
	u.run("acls --add --allow-principal User:q --operation read --group @g")
	u.runUnordered(list)
	u.runUnordered("acls --list --principal User:@p")
	u.run("acls --remove --force --allow-principal User:@p --producer --idempotent --topic @t --transactional-id @x")
	u.run("acls --remove --force --allow-principal User:a --operation Read --topic @t")
	u.run("acls --remove --force --group @g --resource-pattern-type match")
	u.runUntil(`\A\z`, "acls --list --group @g")
	u.runUnordered(list)

	u.run("configs --alter --user @u --add-config SCRAM-SHA-512=[iterations=8192,password=secret]")
	u.runUntil(`8192`, "configs --describe --user @u")
	u.run("configs --alter --user @u --delete-config SCRAM-SHA-512")
}
