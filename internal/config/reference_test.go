package config

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

const referencePath = "../../docs/settings.md"

func TestReferencePageIsCurrent(t *testing.T) {
	want := referencePage()
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(referencePath)
	if err != nil || strings.ReplaceAll(string(got), "\r\n", "\n") != want {
		t.Fatalf("docs/settings.md is out of date (%v); run: go test ./internal/config -update", err)
	}
}

// referenceIntro has ´ for each backquote.
const referenceIntro = `# Settings

<!-- Made from the table in internal/config by: go test ./internal/config -update -->

Klamm takes Apache Kafka's settings, by Kafka's names, so an existing ´server.properties´ works.

## Where settings come from

A later source wins over an earlier one:

1. The file: ´klamm server server.properties´. Of a repeated key, the last value counts.
2. Variables: ´KLAMM_LOG_DIRS´ sets ´log.dirs´. ´_´ stands for a dot, ´__´ for an underscore and ´___´ for a dash.
   With no file, the variables of [Kafka's images](moving-from-kafka.md#containers) count too, and these win over them.
3. ´--override key=value´.
4. Changes made while the cluster runs: for all brokers, then for one broker, then for one topic.

With no file, a node is broker and controller 1, listens on ´localhost:9092´ only, and keeps its data in
´./klamm-data´. With a file that has no ´listeners´, it listens on every interface.

The file has Java's ´.properties´ syntax, in UTF-8, UTF-16 or Latin-1. Spaces after a value are dropped. A backslash
that makes no escape, as in ´C:\data´, is an error: write ´C:/data´.

## What becomes of a setting

| Kind | When it is set |
|---|---|
| Honoured | It does what its line says. |
| Without meaning here | It is checked, stored and described, and the node notes it at start-up. It tunes a part of Apache Kafka that Klamm does not have. |
| Refused | Any value but the default stops start-up, or fails the request that sets it. |
| Unknown | In a file it gets a warning with the nearest known name. In a request it is an error. |

Start-up also stops at an unknown ´ssl.´, ´sasl.´ or ´authorizer.´ key, with a ´listener.name.´ prefix or without, and
at ´zookeeper.set.acl´ and ´zookeeper.ssl.´ keys. Of the security settings, only a listener's own ´ssl.´ settings change
while a broker runs; see [security.md](security.md). Kafka 2.x's ´host.name´ and ´port´ count where ´listeners´ is unset, and their ´advertised.´
forms where ´advertised.listeners´ is.

[Compatibility](compatibility.md#defaults) lists the defaults that differ from Kafka's, and the settings that are Klamm's own.
`

func referencePage() string {
	var page strings.Builder
	page.WriteString(strings.ReplaceAll(referenceIntro, "´", "`"))
	for _, part := range []struct {
		title, lastColumn string
		table             table
		last              func(*setting) string
	}{
		{"Topic", "Broker's setting", topicTable, func(s *setting) string { return code(s.inherits) }},
		{"Broker", "Changes", brokerTable, whenChanged},
	} {
		fmt.Fprintf(&page, "\n## %s settings\n", part.title)
		for _, kind := range []struct {
			state state
			title string
		}{{honoured, "honoured"}, {refused, "refused"}, {meaningless, "without meaning here"}} {
			fmt.Fprintf(&page, "\n### %s settings: %s\n\n", part.title, kind.title)
			var rows []*setting
			for _, name := range part.table.names {
				if s := part.table.byName[name]; s.state == kind.state {
					rows = append(rows, s)
				}
			}
			if kind.state == refused || kind.state == meaningless {
				writeFamilies(&page, rows)
				continue
			}
			fmt.Fprintf(&page, "| Setting | Meaning | Default | Values | %s |\n|---|---|---|---|---|\n", part.lastColumn)
			for _, s := range rows {
				values := strings.TrimSuffix(strings.ToLower(s.typ.String())+", "+s.valid.words, ", ")
				fmt.Fprintf(&page, "| `%s` | %s | %s | %s | %s |\n", s.name, markdown(s.help), shownDefault(s), markdown(values), part.last(s))
			}
		}
	}
	return page.String()
}

func writeFamilies(page *strings.Builder, rows []*setting) {
	var reasons []string
	names := map[string][]string{}
	for _, s := range rows {
		if names[s.help] == nil {
			reasons = append(reasons, s.help)
		}
		names[s.help] = append(names[s.help], code(s.name))
	}
	page.WriteString("| Why | Settings |\n|---|---|\n")
	for _, reason := range reasons {
		fmt.Fprintf(page, "| %s | %s |\n", markdown(reason), strings.Join(names[reason], ", "))
	}
}

func shownDefault(s *setting) string {
	if s.name == "default.replication.factor" || s.name == "min.insync.replicas" {
		return "chosen by the cluster"
	}
	def := s.def
	if s.inherits != "" {
		def = newBrokerValues().String(s.inherits)
	}
	if def == maxLong || def == maxInt {
		return "no limit"
	}
	return cmp.Or(code(strings.TrimPrefix(def, null)), "none")
}

func whenChanged(s *setting) string {
	switch {
	case s.scope == 0:
		return "on restart"
	case s.scope == PerBroker:
		return "live, for one broker"
	case strings.HasPrefix(s.name, "min.insync."):
		return "live, for all brokers"
	}
	return "live"
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

var markdown = strings.NewReplacer("*", `\*`, "__", `\_\_`).Replace
