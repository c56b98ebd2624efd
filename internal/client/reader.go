package client

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Reader reads typed values from properties. It keeps the first error, and remembers which keys were asked for, so
// that no property passes unread.
type Reader struct {
	properties Properties
	asked      map[string]bool
	err        error
}

// NewReader returns a Reader that has been asked for nothing.
func NewReader(properties Properties) *Reader {
	return &Reader{properties: properties, asked: map[string]bool{}}
}

// Err returns the first bad value.
func (r *Reader) Err() error { return r.err }

// Failf records what is wrong with a key's value.
func (r *Reader) Failf(key, format string, args ...any) {
	if r.err != nil {
		return
	}
	p, ok := r.properties.Lookup(key)
	if !ok {
		p = Property{Key: key, Origin: "not set"}
	}
	r.err = p.Errorf(format, args...)
}

// Has reports whether a key is set.
func (r *Reader) Has(key string) bool {
	r.asked[key] = true
	_, ok := r.properties.Lookup(key)
	return ok
}

// Raw returns a value with the spaces around it.
func (r *Reader) Raw(key, fallback string) string {
	if !r.Has(key) {
		return fallback
	}
	return r.properties.Get(key)
}

// String returns a value without the spaces around it.
func (r *Reader) String(key, fallback string) string { return strings.TrimSpace(r.Raw(key, fallback)) }

// List returns the items between a value's commas.
func (r *Reader) List(key string) []string {
	return strings.FieldsFunc(r.String(key, ""), func(c rune) bool { return c == ',' || c == ' ' || c == '\t' })
}

// Choice returns one of the choices, in its own spelling. The first is the default.
func (r *Reader) Choice(key string, choices ...string) string {
	value := r.String(key, choices[0])
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, value) })
	if i < 0 {
		r.Failf(key, "%q is not one of %s", value, strings.Join(choices, ", "))
	}
	return choices[max(i, 0)]
}

// Bool returns a value that is true or false.
func (r *Reader) Bool(key string, fallback bool) bool {
	return r.Choice(key, strconv.FormatBool(fallback), strconv.FormatBool(!fallback)) == "true"
}

// Int returns a whole number from 0 up, or the largest int32 for one above that.
func (r *Reader) Int(key string, fallback int32) int32 {
	if !r.Has(key) {
		return fallback
	}
	n, err := strconv.ParseInt(r.String(key, ""), 10, 64)
	if err != nil || n < 0 {
		r.Failf(key, "%q is not a whole number from 0 up", r.String(key, ""))
		return fallback
	}
	return int32(min(n, 1<<31-1))
}

// Millis returns a value that is in milliseconds.
func (r *Reader) Millis(key string, fallback time.Duration) time.Duration {
	return time.Duration(r.Int(key, int32(fallback.Milliseconds()))) * time.Millisecond
}

// Asked returns the keys that were asked for, sorted.
func (r *Reader) Asked() []string { return slices.Sorted(maps.Keys(r.asked)) }

// Unread returns the properties that were not asked for.
func (r *Reader) Unread() Properties {
	return slices.DeleteFunc(slices.Clone(r.properties), func(p Property) bool { return r.asked[p.Key] })
}

// Class returns the built-in equivalent of the Java class that a key names, or fallback if it names none.
func Class[T any](r *Reader, key string, builtIn map[string]T, fallback T) T {
	if r.String(key, "") == "" {
		return fallback
	}
	return class(r, key, r.String(key, ""), builtIn)
}

func class[T any](r *Reader, key, name string, builtIn map[string]T) T {
	equivalent, ok := builtIn[name]
	if !ok {
		r.Failf(key, "the Java class %s cannot run here; built in are %s", name, strings.Join(slices.Sorted(maps.Keys(builtIn)), ", "))
	}
	return equivalent
}
