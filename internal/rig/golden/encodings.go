package golden

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
)

// Encodings checks that the types of the values, by name, are encoded as testdata/encodings.txt has them. Each value in
// that file is the place of its field in the type. A release reads what earlier ones wrote and send, so a line may gain
// keys, and must lose and change none.
func Encodings(t *testing.T, values map[string]any) {
	t.Helper()
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := reflect.New(reflect.TypeOf(values[name])).Elem()
		fill(t, value, 1, nil)
		data, err := cbor.Marshal(value.Interface())
		if err != nil {
			t.Fatal(err)
		}
		text, err := cbor.Diagnose(data)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(&lines, "%s = %s\n", name, strings.ReplaceAll(text, strings.Repeat("00", 15), ".."))
	}
	File(t, "testdata/encodings.txt", func(string) string { return lines.String() })
}

// fill sets all of a value to n, but for a struct of a type that it lies within.
func fill(t *testing.T, v reflect.Value, n int, within []reflect.Type) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[cbor.RawMessage]():
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(n).Convert(v.Type()))
	case kind == reflect.String:
		v.SetString(fmt.Sprint(n))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem(), n, within)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, v.Index(0), n, within)
	case kind == reflect.Array:
		fill(t, v.Index(0), n, within)
	case kind == reflect.Map:
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(t, key, n, within)
		fill(t, element, n, within)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, element)
	case kind != reflect.Struct:
		t.Errorf("%v has no fixed encoding", v.Type())
	case !slices.Contains(within, v.Type()):
		fillFields(t, v, append(within, v.Type()))
	}
}

func fillFields(t *testing.T, v reflect.Value, within []reflect.Type) {
	for i := range v.NumField() {
		field := v.Type().Field(i)
		if !field.IsExported() {
			continue
		}
		if field.Tag.Get("cbor")+field.Tag.Get("json") == "" && !field.Anonymous {
			t.Errorf("%v.%s has no key but its name", v.Type(), field.Name)
		}
		fill(t, v.Field(i), i+1, within)
	}
}
