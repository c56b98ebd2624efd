package oracle

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// compare plays a script against Kafka and then against Klamm, and fails where their steps differ.
func (p *pair) compare(t *testing.T, script func(s *side)) {
	t.Helper()
	p.start(t)
	kafka, klamm := newSide(t, p, p.kafka), newSide(t, p, p.klamm)
	kafka.play(script)
	klamm.play(script)
	for i, theirs := range kafka.steps {
		if i >= len(klamm.steps) || klamm.steps[i].label != theirs.label {
			t.Fatalf("the script took another course on Klamm at %q", theirs.label)
		}
		compareSteps(t, theirs, klamm.steps[i])
	}
	if len(kafka.steps) == 0 || len(klamm.steps) != len(kafka.steps) {
		t.Fatalf("the script has %d steps on Kafka and %d on Klamm", len(kafka.steps), len(klamm.steps))
	}
}

// eachVersion is compare, once for each version of a request that both serve. Other requests go at their newest.
func (p *pair) eachVersion(t *testing.T, key kmsg.Key, script func(s *side, version int16)) {
	t.Helper()
	if len(p.start(t).shared[key]) == 0 {
		t.Fatalf("Kafka and Klamm share no version of %s", key.Name())
	}
	for _, version := range p.shared[key] {
		t.Run(fmt.Sprintf("%s-v%d", key.Name(), version), func(t *testing.T) {
			p.compare(t, func(s *side) {
				s.pin(key, version)
				script(s, version)
			})
		})
	}
}

// step is one answer, as its fields: "Topics[a].Partitions[0].ErrorCode" to "NONE".
type step struct {
	label  string
	fields map[string]string
	rules  []rule
}

// rule excuses the fields of a step that match its pattern, written as "path=value" with Klamm's value. A field that
// Klamm's answer lacks has the value "absent".
type rule struct {
	id      string // of a chosen difference; "" for what cannot be the same
	pattern *regexp.Regexp
}

// differs expects the chosen difference with this id. The step fails if no field that matches differs.
func differs(id, pattern string) rule { return rule{id, regexp.MustCompile(pattern)} }

// varies leaves out fields that two runs of Kafka would not agree on either.
func varies(pattern string) rule { return rule{"", regexp.MustCompile(pattern)} }

// when returns the rule if it applies, and else one that does nothing.
func (r rule) when(applies bool) rule {
	if !applies {
		return varies(`^$`)
	}
	return r
}

func compareSteps(t *testing.T, kafka, klamm step) {
	t.Helper()
	paths := maps.Clone(kafka.fields)
	maps.Copy(paths, klamm.fields)
	used := make([]bool, len(klamm.rules))
	var faults []string
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		theirs, ours := kafka.field(path), klamm.field(path)
		if theirs == ours {
			continue
		}
		if i := slices.IndexFunc(klamm.rules, func(r rule) bool { return r.pattern.MatchString(path + "=" + ours) }); i >= 0 {
			used[i] = true
		} else {
			faults = append(faults, fmt.Sprintf("%s: Kafka %.200s, Klamm %.200s", path, theirs, ours))
		}
	}
	for i, r := range klamm.rules {
		if r.id == "" {
			continue
		}
		if chosen(t, r.id); !used[i] {
			faults = append(faults, fmt.Sprintf("the difference %s is expected at %s, and is not there", r.id, r.pattern))
		}
	}
	const shown = 25
	if len(faults) > shown {
		faults = append(faults[:shown], fmt.Sprintf("and %d more", len(faults)-shown))
	}
	if len(faults) > 0 {
		t.Errorf("%s:\n%s", kafka.label, strings.Join(faults, "\n"))
	}
}

func (s step) field(path string) string {
	if value, ok := s.fields[path]; ok {
		return value
	}
	return "absent"
}
