package oracle

func quorumTools(u *user) {
	const (
		numbers = `-?\b\d+\b`
		uuids   = `[\w-]{22}\b|[\w-]{21}-`
		// Klamm's voters always have directory ids.
		directories = `"directoryId": \S+ `
	)
	for _, via := range []string{"--bootstrap-server $broker", "--bootstrap-controller $controller"} {
		u.run("metadata-quorum "+via+" describe --status", directories, `^ClusterId: +\S+`, numbers)
		u.run("metadata-quorum "+via+" describe --replication", `\t[\w-]{22}`, numbers)
		u.run("cluster cluster-id "+via, uuids)
		u.runUnordered("cluster list-endpoints "+via, `\d{4,}`)
		// Kafka's tool has no name for Klamm's level of metadata.version.
		u.run("features "+via+" describe --node-id 2", `UNKNOWN |Epoch: \d+`)
		u.run("features " + via + " downgrade --feature transaction.version=1 --dry-run")
	}
	u.run("metadata-quorum describe --replication --human-readable", `\t[\w-]{22}`, numbers)
	u.run("metadata-quorum remove-controller -i 3 -d 5L6g3nShT-eMCtK--X86sw --unregister --dry-run")
	u.runUnordered("cluster api-versions -C $controller", `.*(UNSUPPORTED|UNKNOWN).*`, `,\n?$`)
	u.run("features upgrade --feature transaction.version=2")
	u.run("features disable --feature group.version --dry-run")
	u.run("reassign-partitions --bootstrap-controller $controller --list")
	u.run("configs --bootstrap-controller $controller --describe --entity-type brokers --entity-default", `.*min.insync.replicas.*`)
	if u.isKafka() { // not noted, since Klamm's levels have no releases
		want, wantErr := u.try("features upgrade --release-version 4.4 --dry-run")
		args := []string{"--bootstrap-server", u.address(), "upgrade", "--release-version", "4.4", "--dry-run"}
		if got, err := klammTools("features", "", args); got != want || err != nil || wantErr != nil {
			u.t.Errorf("features upgrade --release-version printed\n%s(%v), and not\n%s(%v)", got, err, want, wantErr)
		}
	}
}
