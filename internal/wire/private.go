package wire

import "github.com/twmb/franz-go/pkg/kmsg"

// FirstPrivateKey is the lowest API key of Klamm's own requests.
const FirstPrivateKey = 10000

// Private is a request or a reply of Klamm's own. It travels in Kafka's framing, under headers without tagged
// fields; its Body is CBOR, of a type of the package that defines the key.
type Private struct {
	APIKey  int16
	Version int16
	Body    []byte
}

// The methods below make Private both a kmsg.Request and a kmsg.Response.

func (p *Private) Key() int16                  { return p.APIKey }
func (p *Private) MaxVersion() int16           { return p.Version }
func (p *Private) SetVersion(version int16)    { p.Version = version }
func (p *Private) GetVersion() int16           { return p.Version }
func (p *Private) IsFlexible() bool            { return false }
func (p *Private) AppendTo(dst []byte) []byte  { return append(dst, p.Body...) }
func (p *Private) ReadFrom(src []byte) error   { p.Body = src; return nil }
func (p *Private) ResponseKind() kmsg.Response { return &Private{APIKey: p.APIKey, Version: p.Version} }
func (p *Private) RequestKind() kmsg.Request   { return &Private{APIKey: p.APIKey, Version: p.Version} }
