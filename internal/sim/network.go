package sim

import "time"

// controllerID stands for the active controller, wherever it runs.
const controllerID int32 = 0

// link is one direction between two nodes.
type link struct{ from, to int32 }

type network struct {
	cut     map[link]bool
	isLossy bool
}

// send has deliver run at the other end: perhaps late, twice or never. The sender may be long dead by then.
func (w *world) send(from, to int32, deliver func()) {
	if w.network.cut[link{from, to}] || w.network.isLossy && w.oneIn(40) {
		return
	}
	if w.network.isLossy && w.oneIn(20) {
		w.after(w.within(8*time.Second), deliver) // held up on a connection that its sender has given up
		if w.oneIn(2) {
			return
		}
	}
	w.after(w.within(10*time.Millisecond), deliver)
}
