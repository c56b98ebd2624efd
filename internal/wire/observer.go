package wire

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Observer counts the requests of a Route. All connections call it at once, on the hot path.
type Observer interface {
	Received()
	// Replied and Fetched are given the time from the request's last byte to the reply, which is not yet written.
	Replied(resp kmsg.Response, took time.Duration)
	Fetched(reply *FetchReply, took time.Duration)
}

// origin lets a time be taken from the monotonic clock alone, at half the cost of time.Now.
var origin = time.Now()

// stopwatch follows one request to its reply. The zero value tells nobody.
type stopwatch struct {
	observer Observer
	began    time.Duration
}

func startStopwatch(observer Observer) stopwatch {
	if observer == nil {
		return stopwatch{}
	}
	observer.Received()
	return stopwatch{observer: observer, began: time.Since(origin)}
}

func (s stopwatch) replied(resp kmsg.Response) {
	if s.observer != nil {
		s.observer.Replied(resp, time.Since(origin)-s.began)
	}
}

func (s stopwatch) fetched(reply *FetchReply) {
	if s.observer != nil {
		s.observer.Fetched(reply, time.Since(origin)-s.began)
	}
}
