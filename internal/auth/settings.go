package auth

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Settings returns the value of one of Kafka's ssl. and sasl. keys, as a node's listener or a client has it, or "".
type Settings func(key string) string

func (s Settings) list(key string) []string {
	return strings.FieldsFunc(s(key), func(c rune) bool { return c == ',' || c == ' ' || c == '\t' })
}

// SettingError is a fault in a setting. It never quotes a secret.
type SettingError struct {
	Key string
	Err error
}

func (e *SettingError) Error() string { return e.Key + ": " + e.Err.Error() }
func (e *SettingError) Unwrap() error { return e.Err }

func badSetting(key, format string, args ...any) error {
	return &SettingError{Key: key, Err: fmt.Errorf(format, args...)}
}

// UsesTLS reports whether a security protocol, such as SASL_SSL, encrypts.
func UsesTLS(protocol string) bool { return strings.HasSuffix(protocol, "SSL") }

// UsesSASL reports whether a security protocol asks for a login.
func UsesSASL(protocol string) bool { return strings.HasPrefix(protocol, "SASL") }

func (s Settings) millis(key string) time.Duration {
	ms, _ := strconv.ParseInt(s(key), 10, 64) // the table of settings has checked it
	return time.Duration(min(max(ms, 0), 1<<40)) * time.Millisecond
}
