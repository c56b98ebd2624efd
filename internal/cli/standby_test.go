package cli_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/rig"
)

func TestTheToolsForMachinesMeanTheStandbyThatIsNamed(t *testing.T) {
	t.Parallel()
	east, west := rig.NewFaulty(t, 1, nil), rig.NewFaultyFrom(t, 10, 3, nil)
	words := strings.NewReplacer("EAST", east.Address(1), "WEST", west.Address(1), "BACKUP", t.TempDir()+"/backup", "PLAN", t.TempDir()+"/plan")
	run := func(steps ...[2]string) {
		for _, step := range steps {
			runLayoutLine(t, words.Replace(step[0]), step[1])
		}
	}
	run([][2]string{
		{"klamm topics --bootstrap-server EAST --create --topic orders --partitions 3", ""},
		{"seq 100 | klamm console-producer --bootstrap-server EAST --topic orders", ""},
		{"klamm link create pair --standby --bootstrap-server WEST --source EAST", ""},
		{"klamm link switchover pair --bootstrap-server WEST --dry-run", ""},
		{"klamm link list --bootstrap-server EAST | tr -s ' '", "running - - -"},

		{"klamm features --bootstrap-server WEST disable --feature group.version", "was disabled"},
		{"klamm features --bootstrap-server EAST describe | grep group.version", "FinalizedVersionLevel: 1"},
		{"klamm features --bootstrap-server WEST describe | grep group.version", "FinalizedVersionLevel: 0"},
		{"klamm cluster backup BACKUP --bootstrap-server WEST", "brokers: 3"},
		{"! klamm cluster backup BACKUP --bootstrap-server EAST", "the backup of another cluster"},
		{"klamm log-dirs --bootstrap-server WEST --describe --json", `"broker": 13`},
		{"klamm metadata-quorum --bootstrap-server WEST describe --status --json", `"id": 13`},
		{"klamm configs --bootstrap-server WEST --alter --broker 12 --add-config log.cleaner.threads=2", "Completed"},
		{"klamm configs --bootstrap-server WEST --describe --broker 12", "log.cleaner.threads=2"},
		{"! klamm cluster decommission 1 --bootstrap-server WEST", "there is no broker 1"},

		// Its replicas move, under a throttle of its own, and go on being copied.
		{"klamm cluster decommission 13 --bootstrap-server WEST --throttle 50000000", "broker 13 is empty"},
		{"klamm cluster rebalance --bootstrap-server WEST --throttle 50000000", "moved"},
		{"seq 101 200 | klamm console-producer --bootstrap-server EAST --topic orders", ""},
		{"klamm link switchover pair --bootstrap-server WEST --dry-run", ""},
		{"klamm link verify pair --bootstrap-server WEST", "partitions match"},
		{`echo '{"version": 1, "partitions": [{"topic": "orders", "partition": 0, "replicas": [11, 12]}]}' > PLAN`, ""},
		{"klamm reassign-partitions --bootstrap-server WEST --execute --reassignment-json-file PLAN --throttle 50000000", ""},
		{"klamm configs --bootstrap-server WEST --describe --broker 11", "throttled.rate=50000000"},
		{"klamm configs --bootstrap-server EAST --describe --topic orders --all", "leader.replication.throttled.replicas= "},

		// What both clusters share goes to the primary, and so does every tool that is given both.
		{"klamm configs --bootstrap-server WEST --alter --topic orders --add-config retention.ms=86400000", "Completed"},
		{"klamm configs --bootstrap-server EAST --describe --topic orders", "retention.ms=86400000"},
		{"klamm cluster status --bootstrap-server WEST,EAST", "1 of 1 up"},
		{"klamm cluster status --bootstrap-server EAST,WEST", "1 of 1 up"},
	}...)
	east.Kill(1)
	run([][2]string{
		{"klamm cluster status --bootstrap-server WEST", "This is a standby"},
		{"! klamm cluster backup BACKUP --bootstrap-server EAST,WEST", "may be the primary, and does not answer"},
		{"klamm link failover pair --bootstrap-server WEST", "now the primary"},
		{"klamm console-consumer --bootstrap-server WEST --topic orders --from-beginning --max-messages 200 | sort -u | wc -l | xargs echo distinct", "distinct 200"},
	}...)
	east.Restart(1)
	run([][2]string{
		{"klamm link status pair --bootstrap-server EAST", "superseded"},
		{"! klamm cluster status --bootstrap-server EAST", "klamm link failback"},
		{"klamm cluster list-endpoints --bootstrap-server EAST,WEST --json", `"id": 13`},
	}...)
}

func TestAToolThatIsGivenBothSitesPassesOverAPrimaryThatWasCutOff(t *testing.T) {
	t.Parallel()
	east, west := rig.NewFaulty(t, 1, nil), rig.NewFaultyFrom(t, 10, 3, nil)
	words := strings.NewReplacer("EAST", east.Address(1), "WEST", west.Address(1), "DOWN", west.Address(3))
	runLayoutLine(t, words.Replace("klamm link create pair --standby --bootstrap-server WEST --source EAST"), "")
	runLayoutLine(t, words.Replace("klamm link switchover pair --bootstrap-server WEST --dry-run"), "")
	for id := 1; id <= 3; id++ {
		east.CutFrom(west.Address(id), 1)
	}
	west.Kill(3)
	for _, step := range [][2]string{
		{"klamm cluster list-endpoints --bootstrap-server DOWN,WEST --json", `"id": 12`},
		{"klamm link failover pair --force --bootstrap-server WEST", "now the primary"},
		{"klamm link list --bootstrap-server EAST", " primary "},
		{"klamm cluster list-endpoints --bootstrap-server EAST,WEST --json", `"id": 12`},
		{"klamm cluster list-endpoints --bootstrap-server WEST,EAST --json", `"id": 12`},
	} {
		runLayoutLine(t, words.Replace(step[0]), step[1])
	}
}

func TestAStandbyRefusesAnOperatorWhatItTakesFromThePrimary(t *testing.T) {
	t.Parallel()
	east, west := rig.NewFaulty(t, 1, nil), rig.NewFaultyFrom(t, 10, 1, nil)
	east.Conn(1).Create(rig.Topic{Name: "orders"})
	runLayoutLine(t, "klamm link create pair --standby --bootstrap-server "+west.Address(1)+" --source "+east.Address(1), "")
	runLayoutLine(t, "klamm link switchover pair --dry-run --bootstrap-server "+west.Address(1), "")
	operator := kadm.NewClient(rig.NewClient(t, []string{west.Address(1)}, kgo.SoftwareNameAndVersion(protocol.OperatorSoftware, "0")))
	throttle := kadm.AlterConfig{Name: "leader.replication.throttled.replicas", Value: new("*")}
	retention := kadm.AlterConfig{Name: "retention.ms", Value: new("1")}
	for _, c := range []struct {
		changes []kadm.AlterConfig
		want    error
	}{
		{[]kadm.AlterConfig{retention}, kerr.PolicyViolation},
		{[]kadm.AlterConfig{throttle, retention}, kerr.PolicyViolation},
		{[]kadm.AlterConfig{throttle}, nil},
	} {
		if results, err := operator.AlterTopicConfigs(rig.Context(t), c.changes, "orders"); err != nil || !errors.Is(results[0].Err, c.want) {
			t.Errorf("%d changes: %v, %v", len(c.changes), results, err)
		}
	}
	if _, err := operator.DeleteTopic(rig.Context(t), "orders"); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a deletion: %v", err)
	}
}
