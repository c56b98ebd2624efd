package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/klamm-io/klamm/internal/metadata"
)

const (
	maxVisits    = 16
	turnPatience = 2 * time.Second
	visitTimeout = 15 * time.Second
	maxFormBytes = 8 << 20
)

// site is the web console of one node.
type site struct {
	Options
	isReadOnly     bool
	visits, logins turns
	sessions       *sessions
	// cookieName is this listener's own, since a browser sends one host's cookies to all its ports.
	cookieName string
}

func newSite(options Options, port int) *site {
	return &site{
		Options: options, isReadOnly: options.Config.Static().String("http.console") == "read-only",
		visits: make(turns, maxVisits), logins: make(turns, maxLogins),
		sessions:   &sessions{current: options.Node.User, byToken: map[string]session{}},
		cookieName: fmt.Sprintf("klamm-%d-%d", options.Config.ID, port),
	}
}

// turns bounds how many requests of a kind are served at once.
type turns chan struct{}

func (t turns) take() error {
	select {
	case t <- struct{}{}:
		return nil
	case <-time.After(turnPatience):
		return refusef(http.StatusServiceUnavailable, "The console is busy with other requests. Try again in a moment.")
	}
}

func (t turns) give() { <-t }

func (s *site) route(mux *http.ServeMux) {
	mux.HandleFunc("GET /static/{file...}", serveStatic)
	mux.HandleFunc("GET /login", s.showLogin)
	mux.HandleFunc("POST /login", s.logIn)
	mux.HandleFunc("POST /logout", s.logOut)
	for _, p := range pages {
		handler := s.handler(p)
		if mux.Handle("GET "+p.pattern, handler); p.actions != nil {
			mux.Handle("POST "+p.pattern, handler)
		}
	}
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		s.newVisit(w, r).fail(refusef(http.StatusNotFound, "The console has no page at this address."))
	})
}

func (s *site) handler(p page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), visitTimeout)
		defer cancel()
		// A slow peer must not keep a turn.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(2 * visitTimeout))
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * visitTimeout))
		v := s.newVisit(w, r.WithContext(ctx))
		v.Section = p.section
		if err := s.serve(v, p); err != nil {
			v.fail(err)
		}
	}
}

func (s *site) serve(v *visit, p page) (err error) {
	if err := s.checkNode(); err != nil {
		return err
	}
	if isKnown, err := s.identify(v); err != nil {
		return err
	} else if !isKnown {
		v.sendTo("/login?next=" + url.QueryEscape(v.Self()))
		return nil
	}
	isChange := v.r.Method == http.MethodPost
	if s.isStandby() && isChange {
		return refusef(http.StatusConflict, "Nothing was changed, since this cluster is not the primary of its pair.")
	} else if s.isStandby() && p.section != linksSection {
		v.sendTo("/links")
		return nil
	}
	if isChange && s.isReadOnly {
		return refusef(http.StatusForbidden, "This console is read-only.")
	}
	if err := s.visits.take(); err != nil {
		return err
	}
	defer s.visits.give()
	if err := v.readForm(maxFormBytes); err != nil {
		return err
	}
	if v.client, err = s.connect(v.ctx, v.caller); err != nil {
		return err
	}
	defer v.client.Close()

	status := http.StatusOK
	if isChange {
		next, err := s.act(v, p)
		if err == nil {
			http.Redirect(v.w, v.r, next, http.StatusSeeOther)
			return nil
		}
		v.Problem, status = sentence(err), statusOf(err)
	}
	if v.Data, err = p.show(v); err != nil && isChange {
		return refusef(status, "%s", v.Problem)
	} else if err != nil {
		return err
	}
	v.render(p.template, status)
	return nil
}

func (s *site) act(v *visit, p page) (next string, err error) {
	name := v.r.PostForm.Get("do")
	if p.actions[name] == nil {
		return "", invalidf("This page has no action %q.", name)
	}
	if next, err = p.actions[name](v); err == nil {
		s.Logger.Info("a change was made in the console", "principal", v.caller.Principal, "host", v.caller.Host, "page", v.Self(), "action", name)
	}
	return next, err
}

func (s *site) checkNode() error {
	if !s.Node.HasStarted() {
		return refusef(http.StatusServiceUnavailable, "The console cannot show the cluster yet: %v.", s.Node.NotReady())
	}
	if len(s.Node.Seeds()) == 0 {
		return refusef(http.StatusServiceUnavailable, "No broker is running. This node is only a controller, and shows the cluster through a broker.")
	}
	return nil
}

func (s *site) isStandby() bool { return s.Node.Role() != metadata.Primary }
