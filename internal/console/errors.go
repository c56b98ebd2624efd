package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/admin"
)

// refusal is an error of the console's own.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refusef(status int, format string, args ...any) error {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

func invalidf(format string, args ...any) error {
	return refusef(http.StatusBadRequest, format, args...)
}

func isDenied(err error) bool {
	return errors.Is(err, kerr.ClusterAuthorizationFailed) || errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed)
}

func statusOf(err error) int {
	if own, ok := errors.AsType[*refusal](err); ok {
		return own.status
	}
	if _, ok := errors.AsType[*admin.NotFoundError](err); ok {
		return http.StatusNotFound
	}
	if isDenied(err) {
		return http.StatusForbidden
	}
	if cause, ok := errors.AsType[*kerr.Error](err); ok && !cause.Retriable {
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// sentence words an error for a page.
func sentence(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "The cluster did not answer in time. If you asked for a change, it may or may not have been made."
	}
	text := err.Error()
	if cause, ok := errors.AsType[*kerr.Error](err); ok && isDenied(err) {
		text = strings.Replace(text, cause.Description, "your ACLs do not allow this", 1)
	}
	if text != "" && 'a' <= text[0] && text[0] <= 'z' {
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}
