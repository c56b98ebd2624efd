package monitoring

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "a directory in which to save a picture of each page, light and dark")

// browser is one tab of headless Chromium. Any error that a page logs fails the test: one of a script, or a load that
// the content policy has refused.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v: run test/install", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.IgnoreCertErrors,
		chromedp.StartTimeout(patience), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"), chromedp.Flag("no-proxy-server", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	t.Cleanup(func() { closeTab(); stop(); listening.Wait() })
	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))

	// The tests ask for refusals, and stop nodes. They never ask for a file that is missing.
	expected := regexp.MustCompile(`status of (40\d|50[234])|net::ERR_|htmx:(afterRequest|sendError|sendAbort)|Response Status Error Code`)
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			text := fmt.Sprint(message.Type, " ", message.Text)
			isMissingFile := strings.Contains(text, "status of 404") && strings.Contains(message.URL, "/static/")
			if err == nil && (!expected.MatchString(text) || isMissingFile) {
				t.Errorf("a page logged: %s, of %s", text, message.URL)
			}
		}
	})
	return &browser{t: t, ctx: ctx}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	must(b.t, chromedp.Do(ctx, steps...))
}

// load runs steps that lead to another page, and waits for that.
func (b *browser) load(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	_, err := chromedp.RunResponse(ctx, steps...)
	must(b.t, err)
}

func (b *browser) open(url string) { b.t.Helper(); b.do(chromedp.Navigate(url)) }

// follow presses Enter on a link, a button or a field: all that the tests do can be done by keyboard.
func (b *browser) follow(selector string) {
	b.t.Helper()
	b.load(chromedp.Func(func(context.Context, *chromedp.Target) error {
		b.press(selector, "\r")
		return nil
	}))
}

func (b *browser) press(selector, keys string) {
	b.t.Helper()
	b.awaitTrue(fmt.Sprintf(`(e => (e.focus(), e.select?.(), e === document.activeElement))(document.querySelector(%q))`, selector))
	b.do(chromedp.KeyEvent(keys))
}

// fill types over fields, given as selectors and texts in turn.
func (b *browser) fill(selectorsAndTexts ...string) {
	b.t.Helper()
	for i := 0; i < len(selectorsAndTexts); i += 2 {
		b.press(selectorsAndTexts[i], selectorsAndTexts[i+1])
	}
}

func (b *browser) choose(selector, value string) {
	b.t.Helper()
	b.do(chromedp.SetValue(chromedp.CSS(selector), value))
}

func (b *browser) eval(expression string) (string, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")"))
}

func (b *browser) awaitValue(expression, pattern string) string {
	b.t.Helper()
	var got string
	await(b.t, func() (err error) {
		if got, err = b.eval(expression); err == nil && !regexp.MustCompile(pattern).MatchString(got) {
			err = fmt.Errorf("%s is %q, which does not match %q", expression, got, pattern)
		}
		if err != nil {
			page, _ := b.eval("location.href + '\\n' + document.body.innerText")
			return fmt.Errorf("%w, on %.1500s", err, page)
		}
		return nil
	})
	return got
}

func (b *browser) awaitTrue(expression string) { b.t.Helper(); b.awaitValue(expression, "^true$") }

// sees waits until the visible text of some elements, with its spaces folded, matches a pattern.
func (b *browser) sees(selector, pattern string) {
	b.t.Helper()
	b.awaitValue(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join(" ").replace(/\s+/g, " ").trim()`, selector), pattern)
}

func (b *browser) counts(selector string, want int) {
	b.t.Helper()
	b.awaitValue(fmt.Sprintf(`document.querySelectorAll(%q).length`, selector), fmt.Sprintf("^%d$", want))
}

// inspect checks what must hold on every page, and takes its pictures.
func (b *browser) inspect(name string) {
	b.t.Helper()
	b.counts("h1", 1)
	b.awaitValue(`[...document.querySelectorAll("input:not([type=hidden]), select, textarea")].filter(e => !e.labels.length && !e.ariaLabel).map(e => e.name)`, "^$")
	b.awaitValue(`performance.getEntriesByType("resource").map(r => r.name).filter(url => !url.startsWith(location.origin + "/"))`, "^$")
	b.awaitTrue(`document.documentElement.scrollWidth <= innerWidth`)
	b.awaitValue(`[...document.querySelectorAll(".tiles dd")].filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)`, "^$")
	if *screenshots == "" {
		return
	}
	for _, scheme := range strings.Fields("dark light") {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(b.t, err)
		b.do(chromedp.Sleep(100 * time.Millisecond)) // for the charts to be drawn again
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), picture, 0o600))
	}
}
