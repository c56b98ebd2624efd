package console

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/auth"
	"github.com/klamm-io/klamm/internal/client"
)

// visit is one request for a page. Templates get it as their root, and use what is exported.
type visit struct {
	site   *site
	w      http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	caller auth.Caller
	client *client.Client

	Section    string
	HasSession bool
	Data       any    // what the page's show returned
	Problem    string // why the action, or the page, has failed
}

func (s *site) newVisit(w http.ResponseWriter, r *http.Request) *visit {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return &visit{site: s, w: w, r: r, ctx: r.Context(), caller: auth.Caller{Principal: auth.Anonymous, Host: host}}
}

func (v *visit) readForm(maxBytes int64) error {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxBytes)
	err := v.r.ParseForm()
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refusef(http.StatusRequestEntityTooLarge, "The form is over the limit of %s.", formatBytes(maxBytes))
	} else if err != nil {
		return invalidf("The form or the address cannot be read: %v.", err)
	}
	return nil
}

// NodeID returns the id of the node that serves the page.
func (v *visit) NodeID() int32 { return v.site.Config.ID }

// CanChange reports whether the console offers changes. Whether the user may make them is the cluster's to say.
func (v *visit) CanChange() bool { return !v.site.isReadOnly }

// Outcome says what the change that led here has done.
func (v *visit) Outcome() string { return outcomes[v.r.URL.Query().Get("done")] }

// Path returns the page's address without its query.
func (v *visit) Path() string { return v.r.URL.EscapedPath() }

// Self returns the page's address.
func (v *visit) Self() string { return v.With() }

// With returns the page's address with some keys of its query set to other values. An empty value removes its key.
func (v *visit) With(keysAndValues ...string) string {
	query := v.r.URL.Query()
	query.Del("done")
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		query.Set(keysAndValues[i], keysAndValues[i+1])
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return strings.TrimSuffix(v.Path()+"?"+query.Encode(), "?")
}

// Raw returns a field of the form or of the query, with the line ends that were typed: browsers send each as CRLF.
func (v *visit) Raw(name string) string { return strings.ReplaceAll(v.r.Form.Get(name), "\r\n", "\n") }

// Field is Raw without the spaces around it.
func (v *visit) Field(name string) string { return strings.TrimSpace(v.Raw(name)) }

// number returns a field that is a whole number within bounds, or the fallback if it is empty.
func (v *visit) number(name string, fallback, least, most int64) (int64, error) {
	if v.Field(name) == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(v.Field(name), 10, 64)
	if err != nil || n < least || n > most {
		return 0, invalidf("The %s must be a whole number from %s to %s, not %q.", name, formatCount(least), formatCount(most), v.Field(name))
	}
	return n, nil
}

// timeMs returns a field that is a time, in UTC unless it has a zone.
func (v *visit) timeMs(name string) (int64, error) {
	text := strings.Replace(strings.TrimSuffix(v.Field(name), " UTC"), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return max(at.UnixMilli(), 0), nil
		}
	}
	return 0, invalidf("%q is not a time such as 2030-01-31 12:00:00.", v.Field(name))
}

// pairs returns a field that has a name and a value on each line.
func (v *visit) pairs(field, separator string) (pairs []named[string], err error) {
	for line := range strings.Lines(v.Raw(field)) {
		if name, value, ok := strings.Cut(line, separator); ok {
			pairs = append(pairs, named[string]{strings.TrimSpace(name), strings.TrimSpace(value)})
		} else if line = strings.TrimSpace(line); line != "" {
			return nil, invalidf("Each line of the %s must be of the form name%svalue, and %q is not.", field, separator, line)
		}
	}
	return pairs, nil
}

// confirm stands before whatever destroys data.
func (v *visit) confirm(name string) error {
	if typed := v.r.PostForm.Get("confirm"); typed != name && strings.TrimSpace(typed) != name {
		return invalidf("Nothing was changed. To confirm, type the name exactly: %s", name)
	}
	return nil
}

// done returns an address that tells of an outcome.
func done(address, outcome string) string {
	if strings.Contains(address, "?") {
		return address + "&done=" + outcome
	}
	return address + "?done=" + outcome
}

func topicURL(name string) string { return "/topics/" + url.PathEscape(name) }

func groupURL(name string) string { return "/group?name=" + url.QueryEscape(name) }
