package cli

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/admin"
)

// namePattern compiles a pattern as Kafka's tools do: it matches whole names, a comma means "or", and * alone all.
func namePattern(text string) (*regexp.Regexp, error) {
	expression := strings.Trim(strings.NewReplacer(" ", "", ",", "|").Replace(text), `"'`)
	if expression == "*" {
		expression = ".*"
	}
	if _, err := regexp.Compile(expression); err != nil { // alone first, or a)|(b would escape the anchors
		return nil, fmt.Errorf("%q is not a regular expression: %w", text, err)
	}
	return regexp.Compile("^(?:" + expression + ")$")
}

// matching returns the topics that a pattern selects. A topic's own name selects that topic alone, though its dots
// would match others.
func matching(topics admin.Topics, text string) (admin.Topics, error) {
	if exact, err := topics.Find(text); err == nil {
		return admin.Topics{*exact}, nil
	}
	pattern, err := namePattern(text)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(topics), func(t admin.Topic) bool { return !pattern.MatchString(t.Name) }), nil
}

// joinIDs writes ids with commas between them.
func joinIDs(ids []int32) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.Itoa(int(id))
	}
	return strings.Join(texts, ",")
}

// parseIDs reads the numbers, of brokers or partitions, between a text's separators. None may be repeated.
func parseIDs(text, separator string) ([]int32, error) {
	var ids []int32
	seen := map[int64]bool{}
	for item := range strings.SplitSeq(text, separator) {
		id, err := strconv.ParseInt(strings.TrimSpace(item), 10, 32)
		if err != nil || id < 0 {
			return nil, fmt.Errorf("%q is not a whole number from 0 up", item)
		}
		if seen[id] {
			return nil, fmt.Errorf("%d is listed twice in %q", id, text)
		}
		ids, seen[id] = append(ids, int32(id)), true
	}
	return ids, nil
}
