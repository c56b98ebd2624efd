package console

import (
	"fmt"
	"html/template"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

var templateFuncs = template.FuncMap{
	"count":    numeric(func(n float64) string { return formatCount(int64(n)) }),
	"bytes":    numeric(func(n float64) string { return formatBytes(int64(n)) }),
	"rate":     numeric(formatRate),
	"span":     formatSpan,
	"time":     func(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05.000") },
	"words":    words,
	"seconds":  seconds,
	"shorten":  shorten,
	"plural":   plural,
	"has":      slices.Contains[[]int32],
	"topicURL": topicURL,
	"groupURL": groupURL,
	"field":    present,
	"preview":  preview,
	"pair":     func(a, b any) [2]any { return [2]any{a, b} },
}

// numeric lets a format take any number, or a pointer to one. Nil is not known, and gives a dash.
func numeric(format func(float64) string) func(any) string {
	return func(number any) string {
		value := reflect.Indirect(reflect.ValueOf(number))
		if !value.IsValid() {
			return "–"
		}
		return format(value.Convert(reflect.TypeFor[float64]()).Float())
	}
}

func formatCount(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func formatRate(perSecond float64) string {
	if perSecond > 0 && perSecond < 10 {
		return strconv.FormatFloat(perSecond, 'f', 1, 64)
	}
	return formatCount(int64(perSecond + 0.5))
}

func formatBytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

func formatSpan(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}

// words turns a name of the protocol, such as DESCRIBE_CONFIGS, into "Describe configs".
func words(name fmt.Stringer) string {
	text := strings.ReplaceAll(name.String(), "_", " ")
	return text[:1] + strings.ToLower(text[1:])
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatCount(int64(n)) + " " + noun
}
