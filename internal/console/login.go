package console

import (
	"cmp"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/auth"
)

const (
	// Only maxLogins are checked at once, and a wrong one keeps its turn for failureDelay, which slows guessing.
	maxLogins     = 4
	failureDelay  = 500 * time.Millisecond
	maxLoginBytes = 128 << 10
)

// socketKey holds a request's connection in its context.
type socketKey struct{}

// identify sets the visit's caller from a session or a client certificate, and reports whether the visit may go on.
func (s *site) identify(v *visit) (isKnown bool, err error) {
	if cookie, err := v.r.Cookie(s.cookieName); err == nil {
		if user, ok := s.sessions.user(cookie.Value, time.Now()); ok {
			v.caller.Principal, v.HasSession = auth.Principal(user), true
			return true, nil
		}
	}
	if s.TLS != nil {
		if v.caller.Principal, err = s.TLS.Greet(v.ctx, v.ctx.Value(socketKey{}).(net.Conn)); err != nil {
			return false, refusef(http.StatusForbidden, "Your certificate names no user: %v.", err)
		}
	}
	return v.caller.Principal != auth.Anonymous || !s.Node.NeedsLogin(), nil
}

// User returns who is logged in, or "".
func (v *visit) User() string {
	if v.caller.Principal == auth.Anonymous {
		return ""
	}
	return v.caller.User()
}

// nextPage returns where a login leads, which is never another site.
func (v *visit) nextPage() string {
	next := v.r.URL.Query().Get("next")
	isOdd := func(r rune) bool { return r <= ' ' || r == '\\' } // browsers drop these, or read them as a slash
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.ContainsFunc(next, isOdd) {
		return "/"
	}
	return next
}

func (s *site) showLogin(w http.ResponseWriter, r *http.Request) {
	v := s.newVisit(w, r)
	if isKnown, _ := s.identify(v); isKnown {
		http.Redirect(w, r, v.nextPage(), http.StatusSeeOther)
	} else {
		v.render("login", http.StatusOK)
	}
}

func (s *site) logIn(w http.ResponseWriter, r *http.Request) {
	v := s.newVisit(w, r)
	if err := s.checkLogin(v); err != nil {
		v.Problem = sentence(err)
		v.render("login", statusOf(err))
	} else {
		http.Redirect(w, r, v.nextPage(), http.StatusSeeOther)
	}
}

func (s *site) checkLogin(v *visit) error {
	if err := cmp.Or(v.readForm(maxLoginBytes), s.checkNode()); err != nil {
		return err
	}
	if err := s.logins.take(); err != nil {
		return err
	}
	defer s.logins.give()
	user := v.r.PostForm.Get("user")
	credentials := s.Node.User(user) // before the check, so that a change during it ends the session
	if !s.Node.CheckPassword(user, v.r.PostForm.Get("password")) {
		s.Logger.Info("a login to the console has failed", "user", user[:min(len(user), 256)], "host", v.caller.Host)
		time.Sleep(failureDelay)
		return refusef(http.StatusUnauthorized, "The name or the password is wrong.")
	}
	s.setCookie(v.w, s.sessions.begin(credentials, time.Now()), int(sessionLifetime.Seconds()))
	return nil
}

func (s *site) logOut(w http.ResponseWriter, r *http.Request) {
	if cookie, err := r.Cookie(s.cookieName); err == nil {
		s.sessions.end(cookie.Value)
	}
	s.setCookie(w, "", -1)
	http.Redirect(w, r, "/login", http.StatusSeeOther)
}

func (s *site) setCookie(w http.ResponseWriter, token string, maxAgeSeconds int) {
	// Lax, so that a link shared elsewhere opens logged in. No GET changes anything.
	http.SetCookie(w, &http.Cookie{
		Name: s.cookieName, Value: token, Path: "/", MaxAge: maxAgeSeconds, HttpOnly: true, Secure: s.TLS != nil, SameSite: http.SameSiteLaxMode,
	})
}
