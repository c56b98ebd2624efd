package wire

import (
	"context"
	"fmt"
	"math"

	"github.com/fxamacker/cbor/v2"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The options are constants, so this cannot fail. Unknown fields are skipped, so that a newer release can add some.
var decoding, _ = cbor.DecOptions{MaxArrayElements: math.MaxInt32, UTF8: cbor.UTF8DecodeInvalid}.DecMode()

// EncodeCBOR returns the CBOR form of a private request, its reply or a file.
func EncodeCBOR(value any) []byte {
	data, err := cbor.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("wire: %T cannot be encoded: %v", value, err))
	}
	return data
}

// DecodeCBOR reads what EncodeCBOR wrote. The value does not alias data.
func DecodeCBOR(data []byte, value any) error {
	if err := decoding.Unmarshal(data, value); err != nil {
		return fmt.Errorf("malformed %T: %w", value, err)
	}
	return nil
}

// Exchange sends a private request at version 0, and decodes its reply.
func Exchange(ctx context.Context, client kmsg.Requestor, key int16, request, reply any) error {
	resp, err := client.Request(ctx, &Private{APIKey: key, Body: EncodeCBOR(request)})
	if err != nil {
		return err
	}
	return DecodeCBOR(resp.AppendTo(nil), reply)
}

// Reply returns the reply to a private request.
func (p *Private) Reply(value any) *Private {
	return &Private{APIKey: p.APIKey, Version: p.Version, Body: EncodeCBOR(value)}
}
