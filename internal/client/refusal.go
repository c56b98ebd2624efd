package client

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Refusal returns nil for no error code, and otherwise an error in the broker's words that errors.Is matches to kerr's.
func Refusal(code int16, message *string) error {
	if code == 0 {
		return nil
	}
	r := &refusal{cause: kerr.TypedErrorForCode(code)}
	if r.message = r.cause.Description; message != nil && *message != "" {
		r.message = *message
	}
	return r
}

type refusal struct {
	cause   *kerr.Error
	message string
}

func (r *refusal) Error() string { return fmt.Sprintf("%s (%s)", r.message, r.cause.Message) }

func (r *refusal) Unwrap() error { return r.cause }
