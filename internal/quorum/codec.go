package quorum

import (
	"context"
	"fmt"
	"math"

	"github.com/fxamacker/cbor/v2"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// The options are constants, so this cannot fail. Unknown fields are skipped, so that a newer release can add some.
var decoding, _ = cbor.DecOptions{MaxArrayElements: math.MaxInt32, UTF8: cbor.UTF8DecodeInvalid}.DecMode()

// Encode returns the CBOR form of a private request, its reply or a file.
func Encode(value any) []byte {
	data, err := cbor.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("quorum: %T cannot be encoded: %v", value, err))
	}
	return data
}

// Decode reads what Encode wrote. The value does not alias data.
func Decode(data []byte, value any) error {
	if err := decoding.Unmarshal(data, value); err != nil {
		return fmt.Errorf("malformed %T: %w", value, err)
	}
	return nil
}

// Exchange sends a private request at version 0, and decodes its reply.
func Exchange(ctx context.Context, client kmsg.Requestor, key int16, request, reply any) error {
	resp, err := client.Request(ctx, &wire.Private{APIKey: key, Body: Encode(request)})
	if err != nil {
		return err
	}
	return Decode(resp.AppendTo(nil), reply)
}

// Reply returns the reply to a private request.
func Reply(req *wire.Private, value any) *wire.Private {
	return &wire.Private{APIKey: req.APIKey, Version: req.Version, Body: Encode(value)}
}
