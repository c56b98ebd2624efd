package client

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var isoDuration = regexp.MustCompile(`^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?$`)

// ParseDuration reads a length of time as Kafka writes one, in ISO 8601's days to seconds: P1DT2H30M.
func ParseDuration(text string) (time.Duration, error) {
	parts := isoDuration.FindStringSubmatch(strings.ToUpper(text))
	if parts == nil || strings.Join(parts[1:], "") == "" {
		return 0, fmt.Errorf("%q is not a duration such as PT15M or P1DT12H", text)
	}
	var total float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		n, _ := strconv.ParseFloat(parts[i+1], 64) // an absent part is 0
		total += n * float64(unit)
	}
	if total >= 1<<63 {
		return 0, fmt.Errorf("%q is too long a duration", text)
	}
	return time.Duration(total), nil
}
