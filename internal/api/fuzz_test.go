package api_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

// rawRequest has the header of a request, and any body.
type rawRequest struct {
	kmsg.Request
	body []byte
}

func (r rawRequest) AppendTo(dst []byte) []byte { return append(dst, r.body...) }

// bugCatcher keeps the last line of a log that tells of a panic.
type bugCatcher struct{ atomic.Pointer[string] }

func (b *bugCatcher) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(" panic=")) {
		b.Store(new(string(line)))
	}
	return len(line), nil
}

// plausible fills a request with names that exist and numbers near the edges.
func plausible(random *rand.Rand, v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(random.IntN(5) - 2))
	case kind == reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case kind == reflect.String:
		v.SetString([]string{"t", "t", "", "1"}[random.IntN(4)])
	case kind == reflect.Pointer && random.IntN(4) > 0:
		v.Set(reflect.New(v.Type().Elem()))
		plausible(random, v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2).Slice(0, random.IntN(3)))
		for i := range v.Len() {
			plausible(random, v.Index(i))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				plausible(random, v.Field(i))
			}
		}
	}
}

// FuzzRequests expects that no request meets a panic, in a broker or in its controller.
func FuzzRequests(f *testing.F) {
	var bugs bugCatcher
	lone := rig.StartLone(f, map[string]string{
		"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": f.TempDir(), "log.dir.reserve.bytes": "0", "http.listener": "",
	}, vfs.OS(), &bugs)
	c, random := rig.Dial(f, lone.BrokerAddress()), rand.New(rand.NewPCG(9, 10))
	c.Create(rig.Topic{Name: "t", Partitions: 2, Config: map[string]string{"deletion.protection": "true"}})
	for _, served := range rig.Ask[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		for version := served.MinVersion; version <= served.MaxVersion; version++ {
			req := kmsg.RequestForKey(served.ApiKey)
			plausible(random, reflect.ValueOf(req).Elem())
			req.SetVersion(version)
			f.Add(served.ApiKey, version, req.AppendTo(nil))
		}
	}
	f.Fuzz(func(t *testing.T, key, version int16, body []byte) {
		req := kmsg.RequestForKey(key)
		if req == nil || key == kmsg.UnregisterBroker.Int16() { // which would stop the node, as it should
			return
		}
		req.SetVersion(version)
		client := wire.NewClient(wire.DialTCP, lone.BrokerAddress(), "fuzz")
		defer client.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond) // some requests wait, and some have no reply
		defer cancel()
		_, _ = client.Request(ctx, rawRequest{req, body})
		if _, err := c.Try(kmsg.NewPtrApiVersionsRequest()); err != nil {
			t.Fatalf("the node no longer answers: %v", err)
		}
		if bug := bugs.Swap(nil); bug != nil {
			t.Fatal(*bug)
		}
	})
}
