package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// value is a setting's text, parsed by its type.
type value struct {
	text    string // as DescribeConfigs spells it
	integer int64  // of a whole number; 1 for true
	float   float64
	list    []string
}

// bounds limits a setting beyond its type. The zero value allows everything.
type bounds struct {
	words  string // completes "must be"
	allows func(value) bool
}

func atLeast(low float64) bounds {
	return bounds{"at least " + plainNumber(low), func(v value) bool { return v.float >= low }}
}

func between(low, high float64) bounds {
	return bounds{
		"from " + plainNumber(low) + " to " + plainNumber(high),
		func(v value) bool { return v.float >= low && v.float <= high },
	}
}

// oneOf bounds a string, or each item of a list.
func oneOf(choices ...string) bounds {
	return bounds{"among " + strings.Join(choices, ", "), func(v value) bool {
		if v.list == nil {
			return slices.Contains(choices, v.text)
		}
		return !slices.ContainsFunc(v.list, func(item string) bool { return !slices.Contains(choices, item) })
	}}
}

func oneOfAnyCase(choices ...string) bounds {
	return bounds{"among " + strings.Join(choices, ", "), func(v value) bool {
		return slices.Contains(choices, strings.ToUpper(v.text))
	}}
}

var gzipLevel = bounds{"from 1 to 9, or -1", func(v value) bool {
	return v.integer == -1 || v.integer >= 1 && v.integer <= 9
}}

var replicaPairsPattern = regexp.MustCompile(`^(\*|\d+:\d+(,\d+:\d+)*)?$`)

var replicaPairs = bounds{"partition:broker pairs, or *", func(v value) bool {
	return replicaPairsPattern.MatchString(v.text)
}}

// builtInSelector refuses a class of the user's own, which could not be loaded.
var builtInSelector = bounds{"RackAwareReplicaSelector or LeaderSelector", func(v value) bool {
	class := strings.TrimPrefix(v.text, "org.apache.kafka.common.replica.")
	return class == "RackAwareReplicaSelector" || class == "LeaderSelector"
}}

func plainNumber(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }

// parse reads text as a value of s. The error never quotes a password.
func (s *setting) parse(text string) (value, error) {
	text = strings.TrimSpace(text)
	v, err := s.parseType(text)
	if err == nil && s.valid.allows != nil && !s.valid.allows(v) {
		err = errors.New("must be " + s.valid.words)
	}
	if err != nil {
		return value{}, fmt.Errorf("%q %w", text, err)
	}
	return v, nil
}

func (s *setting) parseType(text string) (value, error) {
	switch s.typ {
	case typeBool:
		return parseBool(text)
	case typeShort:
		return parseInteger(text, 16)
	case typeInt:
		return parseInteger(text, 32)
	case typeLong:
		return parseInteger(text, 64)
	case typeDouble:
		return parseDouble(text)
	case typeList:
		return parseList(text)
	default:
		return value{text: text}, nil
	}
}

func parseBool(text string) (value, error) {
	switch strings.ToLower(text) {
	case "true":
		return value{text: "true", integer: 1}, nil
	case "false":
		return value{text: "false"}, nil
	}
	return value{}, errors.New("must be true or false")
}

func parseInteger(text string, bits int) (value, error) {
	n, err := strconv.ParseInt(text, 10, bits)
	if errors.Is(err, strconv.ErrRange) {
		return value{}, fmt.Errorf("must be a whole number that fits in %d bits", bits)
	} else if err != nil {
		return value{}, errors.New("must be a whole number, in digits only")
	}
	return integerValue(n), nil
}

func integerValue(n int64) value {
	return value{text: strconv.FormatInt(n, 10), integer: n, float: float64(n)}
}

// parseDouble spells the number as Java does, which is what tools that compare settings expect.
func parseDouble(text string) (value, error) {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return value{}, errors.New("must be a number, such as 0.5")
	}
	digits, suffix := plainNumber(f), ""
	if size := math.Abs(f); size != 0 && (size < 1e-3 || size >= 1e7) {
		var exponent string
		digits, exponent, _ = strings.Cut(strconv.FormatFloat(f, 'E', -1, 64), "E")
		power, _ := strconv.Atoi(exponent)
		suffix = "E" + strconv.Itoa(power)
	}
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	return value{text: digits + suffix, float: f}, nil
}

// parseList drops repeated items, as Kafka does.
func parseList(text string) (value, error) {
	items, seen := []string{}, map[string]bool{}
	for _, item := range splitList(text) {
		if item == "" {
			return value{}, errors.New("must be a comma-separated list with no empty item")
		}
		if !seen[item] {
			seen[item] = true
			items = append(items, item)
		}
	}
	return value{text: strings.Join(items, ","), list: items}, nil
}

func splitList(text string) []string {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	items := strings.Split(text, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}

// accept is parse for a value that someone is setting now: it also refuses a promise that is not kept.
func (s *setting) accept(text string) (value, error) {
	v, err := s.parse(text)
	if err == nil && s.state == refused && v.text != s.def && v.text != "" {
		return value{}, errors.New("cannot be honoured. " + s.help)
	}
	return v, err
}
