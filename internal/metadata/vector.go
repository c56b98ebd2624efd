package metadata

import (
	"iter"
	"slices"
)

const chunkLength = 256

// vector is a persistent array. A copy shares its chunks with the original until a draft writes to them, so
// both a write and a comparison of two related vectors skip nearly everything.
type vector[T any] struct {
	chunks []*chunk[T]
	length int
	owner  *Draft // may write to chunks in place
}

type chunk[T any] struct {
	items []*T
	owner *Draft // may write to items in place
}

// get returns item i, or nil if i is out of range.
func (v *vector[T]) get(i int) *T {
	if i < 0 || i >= v.length {
		return nil
	}
	return v.chunks[i/chunkLength].items[i%chunkLength]
}

// set replaces item i, or appends one if i is the length.
func (v *vector[T]) set(owner *Draft, i int, item *T) {
	if v.owner != owner {
		v.chunks, v.owner = slices.Clone(v.chunks), owner
	}
	n := i / chunkLength
	if n == len(v.chunks) {
		v.chunks = append(v.chunks, &chunk[T]{owner: owner})
	} else if v.chunks[n].owner != owner {
		v.chunks[n] = &chunk[T]{items: slices.Clone(v.chunks[n].items), owner: owner}
	}
	if i == v.length {
		v.chunks[n].items = append(v.chunks[n].items, item)
		v.length++
		return
	}
	v.chunks[n].items[i%chunkLength] = item
}

// differences yields, in order, the positions at which v and w do not hold the same pointer.
func (v *vector[T]) differences(w *vector[T]) iter.Seq[int] {
	return func(yield func(int) bool) {
		length := max(v.length, w.length)
		for n := 0; n*chunkLength < length; n++ {
			if n < len(v.chunks) && n < len(w.chunks) && v.chunks[n] == w.chunks[n] {
				continue
			}
			for i := n * chunkLength; i < min(length, (n+1)*chunkLength); i++ {
				if v.get(i) != w.get(i) && !yield(i) {
					return
				}
			}
		}
	}
}
