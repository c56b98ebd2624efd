package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestVotersAreAddedRemovedAndReplacedByCommand(t *testing.T) {
	sh := newShell(t)
	start := func(id int, founders, more string) {
		sh.write(fmt.Sprintf("c%d.properties", id), fmt.Sprintf(`node.id=%d process.roles=controller log.dirs=c%[1]d controller.listener.names=CONTROLLER
			listeners=CONTROLLER://127.0.0.1:909%[1]d controller.quorum.election.timeout.ms=500 controller.quorum.bootstrap.servers=%s %s`, id, founders, more))
		sh.run(fmt.Sprintf("kafka-server-start -daemon c%d.properties", id), ``)
	}
	via := func(id int) string {
		return fmt.Sprintf("kafka-metadata-quorum --bootstrap-controller 127.0.0.1:909%d ", id)
	}
	awaitVoters := func(ask int, ids string) {
		t.Helper()
		sh.await(via(ask)+"describe --status", `CurrentVoters: +\[{"id": `+strings.Join(strings.Fields(ids), `,[^{\n]*{"id": `)+`,[^{\n]*\n`)
	}
	const first = "127.0.0.1:9091"
	start(1, first, "")
	for id := 2; id <= 4; id++ {
		start(id, first, "")
		add := via(1) + fmt.Sprintf("--command-config c%d.properties add-controller", id)
		sh.run(add+" --dry-run", `\ADRY RUN of adding controller`)
		sh.run(add, fmt.Sprintf(`\AAdded controller %d with directory id \S{22} and endpoints: CONTROLLER://127.0.0.1:909%[1]d\n\z`, id))
		sh.fails(add, `is already a voter`)
	}
	start(5, first, "controller.quorum.auto.join.enable=true")
	awaitVoters(4, "1 2 3 4 5")
	sh.fails("kafka-cluster unregister-controller -C "+first+" -i 5", `is a voter`)

	// Five voters go on without two, the leader among them.
	sh.run("kafka-server-stop --node-id 5", ``)
	sh.run("kafka-server-stop --node-id 1", ``)
	awaitVoters(2, "1 2 3 4 5")
	sh.await(via(3)+"remove-controller -i 1 --unregister", `Removed KRaft controller 1 with directory id \S{22}\nUnregistered KRaft controller 1\n`)
	sh.fails(via(3)+"remove-controller -i 1", `no voter`)
	start(6, "127.0.0.1:9092,127.0.0.1:9093", "")
	sh.run(via(4)+"add-controller -i 6", `\AAdded controller 6 with directory id \S{22}\n\z`)
	sh.run(via(4)+"remove-controller --controller-id 5", `Removed`)
	sh.run(via(2)+"remove-controller --controller-id 2", `Removed`)
	awaitVoters(6, "3 4 6")

	sh.await(via(3)+"describe --status", `CurrentObservers: +\[{"id": 2`)
	sh.run("kafka-server-stop --node-id 2", ``)
	sh.run("kafka-cluster unregister-controller -C 127.0.0.1:9094 -i 2", `Controller 2 is no longer registered`)
	sh.run(via(3)+"describe --status", `CurrentObservers: +\[\]`)
}
