package protocol

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// codedError is one of Kafka's errors with a message that names the cause.
type codedError struct {
	kind    *kerr.Error
	message string
}

func (e *codedError) Error() string { return e.message }
func (e *codedError) Unwrap() error { return e.kind }

// Errorf returns an error that reaches a client as kind's code with the given message.
// errors.Is matches it against kind.
func Errorf(kind *kerr.Error, format string, args ...any) error {
	return &codedError{kind: kind, message: fmt.Sprintf(format, args...)}
}

// Code returns the error code that a reply carries for err: 0 for nil, and UNKNOWN_SERVER_ERROR for an
// error that wraps none of Kafka's.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if kind, ok := errors.AsType[*kerr.Error](err); ok {
		return kind.Code
	}
	return kerr.UnknownServerError.Code
}

// Message returns the error message that a reply carries for err, which is null for nil.
func Message(err error) *string {
	if err == nil {
		return nil
	}
	if kind, ok := err.(*kerr.Error); ok { //nolint:errorlint // only a bare code has no message of its own
		return &kind.Description
	}
	// A message may quote a client's text, and a reply cannot hold a string of 32 KiB.
	const maxMessageBytes = 4096
	text := err.Error()
	if len(text) > maxMessageBytes {
		text = string([]rune(text[:maxMessageBytes])) + "…"
	}
	return &text
}
