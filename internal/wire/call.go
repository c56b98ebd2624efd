package wire

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Call is one request. The Call and its Body are reused once the handler returns: clone what must outlive that.
type Call struct {
	Conn     *Conn
	Key      int16
	Version  int16
	ClientID string
	Body     []byte

	header      replyHeader
	maxElements int
}

// replyHeader is what a reply needs of its request.
type replyHeader struct {
	correlationID int32
	hasTags       bool
	stopwatch     stopwatch
}

// firstFlexible holds, by API key, the first version whose headers end in tagged fields.
var firstFlexible = func() (first [kmsg.MaxKey + 1]int16) {
	for key := range first {
		req := kmsg.RequestForKey(int16(key))
		for req != nil && first[key] <= req.MaxVersion() {
			if req.SetVersion(first[key]); req.IsFlexible() {
				break
			}
			first[key]++
		}
	}
	return first
}()

func isFlexible(key, version int16) bool {
	return key >= 0 && int(key) < len(firstFlexible) && version >= firstFlexible[key]
}

// replyHasTags excepts ApiVersions, whose reply a client must be able to read before it knows any version.
func replyHasTags(key, version int16) bool {
	return isFlexible(key, version) && key != kmsg.ApiVersions.Int16()
}

func (c *Call) parse(frame []byte) error {
	r := kbin.Reader{Src: frame}
	c.Key, c.Version = r.Int16(), r.Int16()
	c.header = replyHeader{correlationID: r.Int32(), hasTags: replyHasTags(c.Key, c.Version)}
	if id := r.Span(max(int(r.Int16()), 0)); string(id) != c.ClientID {
		c.ClientID = string(id)
	}
	if isFlexible(c.Key, c.Version) {
		SkipTags(&r)
	}
	if !r.Ok() {
		return errors.New("malformed request header")
	}
	c.Body = r.Src
	return nil
}

// SkipTags reads past a message's tagged fields.
func SkipTags(r *kbin.Reader) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}

// Decode returns the request as a message of kmsg, or as a Private one. Its byte slices alias the Body.
func (c *Call) Decode() (kmsg.Request, error) {
	var req kmsg.Request = &Private{APIKey: c.Key}
	if c.Key < FirstPrivateKey {
		if req = kmsg.RequestForKey(c.Key); req == nil {
			return nil, fmt.Errorf("API key %d is unknown", c.Key)
		}
		if limit := c.maxElements; limit > 0 && len(c.Body) > limit && countElements(c.Key, c.Version, c.Body, limit).count > limit {
			return nil, fmt.Errorf("a %s request has more than the limit of %d elements", kmsg.NameForKey(c.Key), limit)
		}
	}
	req.SetVersion(c.Version)
	if err := req.ReadFrom(c.Body); err != nil {
		return nil, fmt.Errorf("malformed %s request of version %d", kmsg.NameForKey(c.Key), c.Version)
	}
	return req, nil
}

// IsLarge reports whether the request holds memory of its route's Budget.
func (c *Call) IsLarge() bool { return c.Conn.frames.large != nil }

// LeaveBudget stops counting the request against its route's Budget. It is for one that waits for the requests of
// others, which might otherwise wait for its memory.
func (c *Call) LeaveBudget() { c.Conn.frames.lease.release() }

// Reply queues resp, encoded at the version that it names. The caller may reuse resp afterwards.
func (c *Call) Reply(resp kmsg.Response) error {
	c.header.stopwatch.replied(resp)
	return c.Conn.replies.add(c.header, resp)
}

// Defer keeps the call's place among the replies, and lets the connection go on to later pipelined requests.
func (c *Call) Defer() *Deferred {
	return c.Conn.replies.reserve(c.header)
}

// begin appends the header after room for the frame's size.
func (h replyHeader) begin(dst []byte) []byte {
	dst = kbin.AppendInt32(append(dst, 0, 0, 0, 0), h.correlationID)
	if h.hasTags {
		dst = append(dst, 0)
	}
	return dst
}

// appendReply appends a whole frame. On an error it returns dst as it was.
func (h replyHeader) appendReply(dst []byte, resp kmsg.Response) ([]byte, error) {
	framed := resp.AppendTo(h.begin(dst))
	if framed == nil {
		return dst, fmt.Errorf("a %s reply holds a string too long for its version", kmsg.NameForKey(resp.Key()))
	}
	binary.BigEndian.PutUint32(framed[len(dst):], uint32(len(framed)-len(dst)-sizeBytes))
	return framed, nil
}
