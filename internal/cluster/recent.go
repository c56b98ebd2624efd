package cluster

import "time"

// What a controller remembers beside its image is bounded in size and in age, so that its memory follows the rate of
// changes and not their number. A broker stops repeating a request long before that age.
const (
	recentBytes = 8 << 20
	recentAge   = 3 * time.Minute
)

// recent is a queue of the latest items, the oldest first. The last is kept whatever its size.
type recent[T any] struct {
	items     []recentItem[T]
	sizeBytes int
}

type recentItem[T any] struct {
	value     T
	sizeBytes int
	addedAt   time.Time
}

// add calls forget for each item that it pushes out.
func (r *recent[T]) add(value T, sizeBytes int, now time.Time, forget func(T)) {
	r.items, r.sizeBytes = append(r.items, recentItem[T]{value, sizeBytes, now}), r.sizeBytes+sizeBytes
	for len(r.items) > 1 && (r.sizeBytes > recentBytes || now.Sub(r.items[0].addedAt) > recentAge) {
		forget(r.items[0].value)
		r.sizeBytes -= r.items[0].sizeBytes
		r.items[0], r.items = recentItem[T]{}, r.items[1:]
	}
}
