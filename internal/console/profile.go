package console

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/internal/flow"
)

const maxProfileTime = 2 * time.Minute

// serveProfile answers as net/http/pprof does. That package is not used, since merely importing it publishes
// profiles on the default mux of any program that embeds a node, and it shows the command line with its passwords.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	switch name := r.PathValue("name"); {
	case name == "":
		fmt.Fprintln(w, "profile?seconds=30\ntrace?seconds=30")
		for _, profile := range pprof.Profiles() {
			fmt.Fprintln(w, profile.Name())
		}
	case name == "profile":
		record(w, r, pprof.StartCPUProfile, pprof.StopCPUProfile)
	case name == "trace":
		record(w, r, trace.Start, trace.Stop)
	case name == "mutex" || name == "block":
		// Go keeps these only while asked to, since it slows every wait.
		record(w, r, func(io.Writer) error { setWaitSampling(name, 1); return nil }, func() {
			writeProfile(w, r, name)
			setWaitSampling(name, 0)
		})
	case pprof.Lookup(name) != nil:
		if r.FormValue("gc") == "1" {
			runtime.GC()
		}
		writeProfile(w, r, name)
	default:
		http.NotFound(w, r)
	}
}

func writeProfile(w http.ResponseWriter, r *http.Request, name string) {
	debug, _ := strconv.Atoi(r.FormValue("debug"))
	_ = pprof.Lookup(name).WriteTo(w, debug) // the reader has left
}

func setWaitSampling(name string, rate int) {
	if name == "mutex" {
		runtime.SetMutexProfileFraction(rate)
	} else {
		runtime.SetBlockProfileRate(rate)
	}
}

func record(w http.ResponseWriter, r *http.Request, start func(io.Writer) error, stop func()) {
	length, err := time.ParseDuration(cmp.Or(r.FormValue("seconds"), "30") + "s")
	if err != nil || length <= 0 || length > maxProfileTime {
		http.Error(w, fmt.Sprintf("seconds must be above 0 and at most %.0f", maxProfileTime.Seconds()), http.StatusBadRequest)
		return
	}
	if err := start(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer stop()
	flow.Pause(r.Context(), length)
}
