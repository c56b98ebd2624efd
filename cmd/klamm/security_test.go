package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestASecuredNodeIsSetUpAndUsedByCommand(t *testing.T) {
	sh, authority, provider := newShell(t), rig.NewAuthority(t), rig.NewProvider(t)
	write := func(name string, lines ...string) {
		if err := os.WriteFile(filepath.Join(sh.dir, name), []byte(sh.expand(strings.Join(lines, "\n"))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	server := []string{
		"log.dirs=data", "listeners=SASL_SSL://localhost:9092,CONTROLLER://localhost:9093", "controller.listener.names=CONTROLLER",
		"listener.security.protocol.map=SASL_SSL:SASL_SSL,CONTROLLER:SASL_SSL", "ssl.keystore.location=" + authority.Issue("node", nil).File,
		"sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER", "authorizer.class.name=" + rig.Authorizer, "super.users=User:admin",
	}
	for key, value := range provider.Settings() {
		server = append(server, key+"="+value)
	}
	write("server.properties", server...)
	client := func(name, mechanism string, lines ...string) string {
		write(name, append(lines, "security.protocol=SASL_SSL", "ssl.truststore.location="+authority.File, "sasl.mechanism="+mechanism)...)
		return " --bootstrap-server localhost:9092 --command-config " + name + " "
	}
	password := func(user string) string {
		return client(user, "SCRAM-SHA-512", fmt.Sprintf(`sasl.jaas.config=%susername="%s" password="%[2]s-secret";`, rig.SCRAMModule, user))
	}
	admin, ann := password("admin"), password("ann")
	sh.run("kafka-storage format -c server.properties -t id --add-scram SCRAM-SHA-512=[name=admin,password=admin-secret]", `Formatting`)
	sh.run("kafka-server-start -daemon server.properties", ``)
	sh.run("kafka-storage format -c server.properties -t id --add-scram SCRAM-SHA-512=[name=ann,password=ann-secret]", `has no effect, since the cluster exists`)

	sh.fails("kafka-topics --list --bootstrap-server localhost:9092", `set security.protocol=SSL`)
	sh.fails("kafka-topics --list --bootstrap-server localhost:9092 --command-property security.protocol=SSL --command-property ssl.truststore.location="+authority.File, `wants a login`)
	sh.fails("kafka-topics --list"+ann, `refused the login.*the user name or the password is wrong`)
	sh.run("kafka-configs"+admin+"--alter --user ann --add-config SCRAM-SHA-512=[password=ann-secret]", `Completed updating config for user ann`)
	sh.run("kafka-configs"+admin+"--describe --entity-type users", `'admin' are SCRAM-SHA-512=iterations=4096\n.*'ann' are`)
	sh.fails("kafka-topics --create --topic t"+ann, `(?i)authoriz`)
	sh.fails("kafka-acls --list"+ann, `User:ann needs the operation DESCRIBE on the cluster`)
	sh.run("kafka-acls"+admin+"--add --allow-principal User:ann --allow-principal User:app --producer --topic t", `principal=User:ann, host=\*, operation=WRITE`)
	sh.run("kafka-topics --create --topic t"+ann, `Created topic t`)
	sh.run("kafka-producer-perf-test --topic t --num-records 3 --record-size 1 --throughput -1"+ann, `3 records sent`)
	sh.run("kafka-acls --list --json --principal User:ann --bootstrap-controller localhost:9093 --command-config admin", `"operation": "CREATE"`)
	sh.run("kafka-cluster backup backup"+admin, ``)
	sh.fails("kafka-cluster backup other"+ann, `User:ann needs the operation`)

	grant := func(secret string) string {
		return client("grant", "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url="+provider.URL+"/token",
			"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
			`sasl.jaas.config=`+rig.OAuthModule+`clientId="app" clientSecret="`+secret+`" scope="a b" extension_x="y";`)
	}
	sh.run("kafka-get-offsets --topic t"+grant("app-secret"), `\At:0:3\n\z`)
	sh.fails("kafka-topics --list"+grant("wrong"), `cannot get a token: .* answered 401 Unauthorized`)
	write("token", provider.Token("app", nil), "")
	sh.run("kafka-topics --list"+client("file", "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url=file:token"), `\At\n\z`)

	for flags, why := range map[string]string{
		"--add --topic t": "needs --allow-principal", "--add --allow-principal ann --topic t": "must have a type", "--add --allow-principal User:a": "give a resource",
		"--add --allow-principal User:a --group g --operation Write": "is not among those of --group", "--remove --topic t --operation Write": "needs --allow-principal",
		"--add --allow-principal User:a --topic t --resource-pattern-type match": "must be LITERAL or PREFIXED",
	} {
		sh.fails("kafka-acls"+admin+flags, why)
	}
	sh.run("kafka-acls"+admin+"--remove --force --topic t", `\A\z`)
	sh.run("kafka-topics --list"+ann, `\A\s*\z`)
	if log, _ := os.ReadFile(filepath.Join(sh.dir, "logs", "kafka-1.log")); strings.Contains(string(log), "-secret") || !strings.Contains(string(log), `subject="user ann"`) {
		t.Errorf("the log has a secret, or lacks the new user:\n%s", log)
	}
}
