package metadata

import (
	"iter"
	"sync"

	"github.com/google/btree"
)

// sorted is an ordered set that images share until a draft changes it. A nil one is empty.
type sorted[T any] struct {
	tree  *btree.BTreeG[T]
	owner *Draft
	// cloning is needed since a tree may be read while it is cloned, but not cloned twice at once.
	cloning sync.Mutex
}

// writable returns a set with the same items that owner may change.
func (s *sorted[T]) writable(owner *Draft, less func(a, b T) bool) *sorted[T] {
	const degree = 16
	switch {
	case s == nil:
		return &sorted[T]{tree: btree.NewG(degree, less), owner: owner}
	case s.owner == owner:
		return s
	}
	s.cloning.Lock()
	defer s.cloning.Unlock()
	return &sorted[T]{tree: s.tree.Clone(), owner: owner}
}

func (s *sorted[T]) len() int {
	if s == nil {
		return 0
	}
	return s.tree.Len()
}

func (s *sorted[T]) get(like T) (item T, ok bool) {
	if s == nil {
		return item, false
	}
	return s.tree.Get(like)
}

// from yields, in order, the items that are not below first.
func (s *sorted[T]) from(first T) iter.Seq[T] {
	return func(yield func(T) bool) {
		if s != nil {
			s.tree.AscendGreaterOrEqual(first, yield)
		}
	}
}

// floor returns the last item that is not above limit.
func (s *sorted[T]) floor(limit T) (item T, ok bool) {
	if s != nil {
		s.tree.DescendLessOrEqual(limit, func(found T) bool {
			item, ok = found, true
			return false
		})
	}
	return item, ok
}
