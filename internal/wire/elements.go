package wire

import (
	"github.com/twmb/franz-go/pkg/kbin"
)

// elementCounter walks a request without allocating, and counts the elements of its arrays and its tagged fields.
// kmsg allocates for each of them, up to 32 times the frame's size.
type elementCounter struct {
	kbin.Reader
	flexible     bool
	count, limit int
}

// countElements stops once it is past the limit, or at a fault, which decoding then reports.
func countElements(key, version int16, body []byte, limit int) *elementCounter {
	c := &elementCounter{Reader: kbin.Reader{Src: body}, flexible: isFlexible(key, version), limit: limit}
	c.walk(layoutOf(key, version))
	return c
}

func (c *elementCounter) goesOn() bool { return c.Ok() && c.count <= c.limit }

func (c *elementCounter) walk(p part) {
	switch p.kind {
	case fixedPart:
		c.Span(p.fixedBytes)
	case stringPart, bytesPart:
		c.Span(c.length(p.kind))
	case arrayPart:
		n := c.length(p.kind)
		for c.count += n; n > 0 && c.goesOn(); n-- {
			c.walk(p.parts[0])
		}
	case nullablePart:
		if c.Int8() != -1 {
			c.walk(p.parts[0])
		}
	case structPart:
		for _, field := range p.parts {
			c.walk(field)
		}
		if c.flexible {
			c.walkTags()
		}
	}
}

// length returns 0 for null, and at most one more than the limit or the bytes that are left, whichever is greater.
func (c *elementCounter) length(kind partKind) int {
	var n int64
	switch {
	case c.flexible:
		n = int64(c.Uvarint()) - 1
	case kind == stringPart:
		n = int64(c.Int16())
	default:
		n = int64(c.Int32())
	}
	return int(min(max(n, 0), int64(max(c.limit, len(c.Src)))+1))
}

// walkTags does not look into a tagged field, so each byte of a long one counts as an element.
func (c *elementCounter) walkTags() {
	const shortTagBytes = 64
	for n := c.Uvarint(); n > 0 && c.goesOn(); n-- {
		c.Uvarint()
		c.count += 1 + max(0, len(c.Span(int(c.Uvarint())))-shortTagBytes)
	}
}
