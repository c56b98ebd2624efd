//go:build !linux

package wire

import "errors"

// directSocket exists only on Linux. Elsewhere records are read and written.
type directSocket struct{}

func newDirectSocket(*watchedSocket) *directSocket { return nil }

func (*directSocket) send([]byte, int, int64, int) error { return errors.ErrUnsupported }
