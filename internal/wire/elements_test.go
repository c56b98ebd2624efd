package wire

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill gives a value random content.
func fill(random *rand.Rand, v reflect.Value) {
	switch vary(v, random.IntN(4)); v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			fill(random, v.Index(i))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				fill(random, v.Field(i))
			}
		}
	default:
	}
}

// elementsOf counts those of a decoded value.
func elementsOf(v reflect.Value) (n int) {
	switch {
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			n += 1 + elementsOf(v.Index(i))
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			n += elementsOf(v.Field(i))
		}
	}
	return n
}

// eachRequest visits random requests of every key and version, but for those of streams groups, which are not served.
func eachRequest(rounds int, visit func(req kmsg.Request)) {
	random := rand.New(rand.NewPCG(7, 8))
	for key := range int16(kmsg.MaxKey + 1) {
		if kmsg.RequestForKey(key) == nil || strings.HasPrefix(kmsg.NameForKey(key), "Streams") {
			continue
		}
		for version := int16(0); version <= kmsg.RequestForKey(key).MaxVersion(); version++ {
			for range rounds {
				req := kmsg.RequestForKey(key)
				fill(random, reflect.ValueOf(req).Elem())
				req.SetVersion(version)
				visit(req)
			}
		}
	}
}

func TestTheLayoutOfEveryRequestIsLearned(t *testing.T) {
	eachRequest(20, func(req kmsg.Request) {
		body, decoded := req.AppendTo(nil), kmsg.RequestForKey(req.Key())
		decoded.SetVersion(req.GetVersion())
		if err := decoded.ReadFrom(body); err != nil {
			t.Fatal(err)
		}
		c, want := countElements(req.Key(), req.GetVersion(), body, math.MaxInt32-1), elementsOf(reflect.ValueOf(decoded).Elem())
		if !c.Ok() || len(c.Src) > 0 || !req.IsFlexible() && c.count != want {
			t.Fatalf("%s version %d: counted %d elements of %d, and left %d bytes", kmsg.NameForKey(req.Key()), req.GetVersion(), c.count, want, len(c.Src))
		}
	})
}

func TestARequestWithTooManyElementsIsRefusedBeforeItIsDecoded(t *testing.T) {
	for _, version := range []int16{1, 6} {
		req := &kmsg.OffsetFetchRequest{Version: version, Topics: []kmsg.OffsetFetchRequestTopic{{Partitions: make([]int32, 499)}, {Partitions: make([]int32, 499)}}}
		call := Call{Key: req.Key(), Version: version, Body: req.AppendTo(nil), maxElements: 1000}
		if _, err := call.Decode(); err != nil {
			t.Errorf("at the limit: %v", err)
		}
		call.maxElements--
		if _, err := call.Decode(); err == nil || !strings.Contains(err.Error(), "limit of 999 elements") {
			t.Errorf("past the limit: %v", err)
		}
	}
}
