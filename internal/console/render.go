package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
)

//go:embed templates static
var files embed.FS

// templates holds each page's file, joined with the layout and the parts that pages share. They are parsed when
// first needed, since most runs of the binary show no page.
var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(templateFuncs).ParseFS(files, "templates/shared/*.html"))
	names, _ := fs.Glob(files, "templates/*.html") // the pattern is well formed
	all := map[string]*template.Template{}
	for _, name := range names {
		all[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, name))
	}
	return all
})

func (v *visit) render(name string, status int) {
	var body bytes.Buffer
	var err error
	contentType := "text/html; charset=utf-8"
	if name == "" {
		contentType, err = "application/json", json.NewEncoder(&body).Encode(v.Data)
	} else {
		err = templates()[name].ExecuteTemplate(&body, "layout", v)
	}
	if err != nil {
		v.site.Logger.Error("a page of the console has a bug", "page", v.Path(), "error", err)
		http.Error(v.w, "This page has a bug, which the node's log describes.", http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", contentType)
	v.w.Header().Set("Cache-Control", "no-store")
	v.w.WriteHeader(status)
	_, _ = body.WriteTo(v.w) // the reader has left
}

func (v *visit) fail(err error) {
	v.Problem, v.Data = sentence(err), http.StatusText(statusOf(err))
	if statusOf(err) == http.StatusServiceUnavailable && v.r.Method == http.MethodGet {
		v.w.Header().Set("Refresh", "3") // the cause may pass, as during an election
	}
	v.render("failure", statusOf(err))
}

// sendTo shows another page in place of this one. A page that is refreshing a part of itself loads anew instead.
func (v *visit) sendTo(address string) {
	if v.r.Header.Get("HX-Request") == "" {
		http.Redirect(v.w, v.r, address, http.StatusSeeOther)
		return
	}
	v.w.Header().Set("HX-Refresh", "true")
	v.w.WriteHeader(http.StatusNoContent)
}

func serveStatic(w http.ResponseWriter, r *http.Request) {
	content, err := files.ReadFile("static/" + r.PathValue("file"))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, r.PathValue("file"), time.Time{}, bytes.NewReader(content))
}
