package rig

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/wire"
)

// Delay is a proxy on 127.0.0.1 that holds every byte back, as distance does. It does not limit the bytes in flight.
type Delay struct {
	listener net.Listener
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// StartDelay returns a proxy to target that adds roundTrip to each exchange.
func StartDelay(target string, roundTrip time.Duration) (*Delay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	d := &Delay{listener: listener, cancel: cancel}
	d.running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := wire.DialTCP(ctx, target)
			if err != nil {
				near.Close()
				continue
			}
			context.AfterFunc(ctx, func() { near.Close(); far.Close() })
			d.running.Go(func() { d.carry(near, far, roundTrip/2) })
			d.running.Go(func() { d.carry(far, near, roundTrip/2) })
		}
	})
	return d, nil
}

// Address returns where the proxy listens.
func (d *Delay) Address() string { return d.listener.Addr().String() }

// Close ends every connection.
func (d *Delay) Close() {
	d.listener.Close()
	d.cancel()
	d.running.Wait()
}

func (d *Delay) carry(from, to net.Conn, delay time.Duration) {
	type chunk struct {
		bytes []byte
		due   time.Time
	}
	chunks := make(chan chunk, 4096)
	d.running.Go(func() {
		defer close(chunks)
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if chunks <- (chunk{slices.Clone(buffer[:n]), time.Now().Add(delay)}); err != nil {
				return
			}
		}
	})
	defer to.Close()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.bytes); err != nil {
			from.Close()
		}
	}
}
