package cli_test

import (
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestTheToolsForMachinesMeanTheStandbyThatIsNamed(t *testing.T) {
	t.Parallel()
	east, west := rig.NewFaulty(t, 1, nil), rig.NewFaultyFrom(t, 10, 3, nil)
	words := strings.NewReplacer("EAST", east.Address(1), "WEST", west.Address(1), "BACKUP", t.TempDir()+"/backup")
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
		{"klamm log-dirs --bootstrap-server WEST --describe --json", `"broker": 13`},
		{"klamm metadata-quorum --bootstrap-server WEST describe --status --json", `"id": 13`},
		{"klamm configs --bootstrap-server WEST --alter --broker 12 --add-config log.cleaner.threads=2", "Completed"},
		{"klamm configs --bootstrap-server WEST --describe --broker 12", "log.cleaner.threads=2"},
		{"! klamm cluster decommission 1 --bootstrap-server WEST", "there is no broker 1"},

		// Its replicas move, under a throttle of its own, and go on being copied.
		{"klamm cluster decommission 13 --bootstrap-server WEST --throttle 50000000", "broker 13 is empty"},
		{"klamm configs --bootstrap-server EAST --describe --topic orders | grep -c throttled; true", "0"},
		{"klamm cluster rebalance --bootstrap-server WEST --throttle 50000000", "moved"},
		{"seq 101 200 | klamm console-producer --bootstrap-server EAST --topic orders", ""},
		{"klamm link switchover pair --bootstrap-server WEST --dry-run", ""},
		{"klamm link verify pair --bootstrap-server WEST", "partitions match"},

		// What both clusters share goes to the primary, and so does every tool that is given both.
		{"klamm configs --bootstrap-server WEST --alter --topic orders --add-config retention.ms=86400000", "Completed"},
		{"klamm configs --bootstrap-server EAST --describe --topic orders", "retention.ms=86400000"},
		{"klamm cluster status --bootstrap-server WEST,EAST", "1 of 1 up"},
		{"klamm cluster status --bootstrap-server EAST,WEST", "1 of 1 up"},
	}...)
	east.Kill(1)
	run([][2]string{
		{"klamm cluster status --bootstrap-server WEST", "This is a standby"},
		{"klamm cluster status --bootstrap-server EAST,WEST", "3 of 3 up"},
		{"klamm link failover pair --bootstrap-server WEST", "now the primary"},
		{"klamm console-consumer --bootstrap-server WEST --topic orders --from-beginning --max-messages 200 | sort -n | uniq | wc -l", "200"},
	}...)
}
