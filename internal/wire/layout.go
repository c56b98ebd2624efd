package wire

import (
	"bytes"
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// part is one field of a request as it lies on the wire.
type part struct {
	kind       partKind
	fixedBytes int
	parts      []part // a structure's fields but for the tagged ones, or the one thing that an array or a nullable holds
}

type partKind int8

const (
	fixedPart partKind = iota
	stringPart
	bytesPart
	arrayPart
	structPart
	nullablePart
)

var layouts sync.Map // [2]int16{key, version} to part

// layoutOf returns the layout of a request's body. kmsg publishes no schema, and a copy of ours would drift from it, so
// the layout is learned: from the fields of the request's type, in their order, and from how each changes the encoding.
func layoutOf(key, version int16) part {
	if known, ok := layouts.Load([2]int16{key, version}); ok {
		return known.(part)
	}
	req := kmsg.RequestForKey(key)
	req.SetVersion(version)
	layout := learn(req, reflect.ValueOf(req).Elem())
	layouts.Store([2]int16{key, version}, layout)
	return layout
}

// learn returns the layout of v, which lies within req.
func learn(req kmsg.Request, v reflect.Value) part {
	switch t := v.Type(); {
	case t.Kind() == reflect.Struct:
		structure := part{kind: structPart}
		for i := range v.NumField() {
			if name := t.Field(i).Name; name == "UnknownTags" || name == "Version" && v.Addr().Interface() == req {
				continue
			}
			if field := v.Field(i); isInline(req, field) {
				structure.parts = append(structure.parts, learn(req, field))
			}
		}
		return structure
	case isNullableStruct(t):
		vary(v, 1)
		return part{kind: nullablePart, parts: []part{learn(req, v.Elem())}}
	case t.Kind() == reflect.String, t.Kind() == reflect.Pointer:
		return part{kind: stringPart}
	case t.Kind() != reflect.Slice:
		return part{kind: fixedPart, fixedBytes: int(t.Size())}
	case t.Elem().Kind() == reflect.Uint8:
		return part{kind: bytesPart}
	}
	vary(v, 1)
	return part{kind: arrayPart, parts: []part{learn(req, v.Index(0))}}
}

// isInline reports whether a field is sent at the request's version, and not as a tagged field. One that is not sent
// changes nothing. A tagged one is left out at its default, so its first step from there adds more bytes than its second.
func isInline(req kmsg.Request, field reflect.Value) bool {
	if field.Kind() == reflect.Struct {
		return len(learn(req, field).parts) > 0
	}
	original := reflect.ValueOf(field.Interface())
	var encoded [3][]byte
	for step := range encoded {
		vary(field, step)
		encoded[step] = req.AppendTo(nil)
		field.Set(original)
	}
	isEven := len(encoded[1])-len(encoded[0]) == len(encoded[2])-len(encoded[1])
	return !bytes.Equal(encoded[0], encoded[1]) && (isEven || isNullableStruct(field.Type()))
}

func isNullableStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct
}

// vary moves a value some steps from its default.
func vary(v reflect.Value, steps int) {
	switch {
	case steps == 0:
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.CanInt():
		v.SetInt(v.Int() + int64(steps))
	case v.CanUint():
		v.SetUint(v.Uint() + uint64(steps))
	case v.CanFloat():
		v.SetFloat(v.Float() + float64(steps))
	case v.Kind() == reflect.Array:
		vary(v.Index(0), steps)
	case v.Kind() == reflect.String:
		v.SetString(string(make([]byte, steps)))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		vary(v.Elem(), steps)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), steps, steps))
		for i := range steps {
			if element, ok := v.Index(i).Addr().Interface().(interface{ Default() }); ok {
				element.Default()
			}
		}
	}
}
