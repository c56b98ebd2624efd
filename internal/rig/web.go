package rig

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Web is a client of one node's HTTP listener. It keeps cookies and follows redirects.
type Web struct {
	*http.Client
	t   testing.TB
	url string
}

// NewWeb returns a client for a listener's URL.
func NewWeb(t testing.TB, url string) *Web {
	jar, _ := cookiejar.New(nil) // it cannot fail
	w := &Web{Client: &http.Client{Jar: jar, Timeout: Patience, Transport: &http.Transport{}}, t: t, url: url}
	t.Cleanup(w.CloseIdleConnections)
	return w
}

// Page is an answer, after any redirects.
type Page struct {
	t      testing.TB
	Status int
	URL    *url.URL
	Body   string
}

// Get asks for a path. Headers are names and values in turn.
func (w *Web) Get(path string, headers ...string) Page {
	w.t.Helper()
	return w.Send(http.MethodGet, path, "", headers...)
}

// Post sends a form as the console's own pages do. Fields are names and values in turn.
func (w *Web) Post(path string, fields ...string) Page {
	w.t.Helper()
	form := url.Values{}
	for i := 0; i < len(fields); i += 2 {
		form.Set(fields[i], fields[i+1])
	}
	return w.Send(http.MethodPost, path, form.Encode(), "Origin", w.url)
}

// Send makes any request.
func (w *Web) Send(method, path, form string, headers ...string) Page {
	w.t.Helper()
	req, err := http.NewRequestWithContext(w.t.Context(), method, w.url+path, strings.NewReader(form))
	if err != nil {
		w.t.Fatal(err)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		if req.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			req.Host = headers[i+1]
		}
	}
	resp, err := w.Do(req)
	if err != nil {
		w.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		w.t.Fatal(err)
	}
	return Page{t: w.t, Status: resp.StatusCode, URL: resp.Request.URL, Body: string(body)}
}

var tag = regexp.MustCompile(`<[^>]*>`)

// Text returns the page without its tags, and with its spaces folded.
func (p Page) Text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(p.Body, " "))), " ")
}

// Expect fails the test unless the page has a status, and text that matches a pattern.
func (p Page) Expect(status int, pattern string) Page {
	p.t.Helper()
	if p.Status != status || !regexp.MustCompile(pattern).MatchString(p.Text()) {
		p.t.Fatalf("%s: want status %d and %q, got %d and: %.2000s", p.URL, status, pattern, p.Status, p.Text())
	}
	return p
}

// Find returns the first group of each match of a pattern in the markup.
func (p Page) Find(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(p.Body, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

// Metrics returns the samples of /metrics, by their names with their labels.
func (w *Web) Metrics() map[string]float64 {
	w.t.Helper()
	samples := map[string]float64{}
	for line := range strings.Lines(w.Get("/metrics").Body) {
		if i := strings.LastIndexByte(line, ' '); line[0] != '#' && i > 0 {
			samples[line[:i]], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	return samples
}
