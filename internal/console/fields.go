package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/klamm-io/klamm/internal/admin"
)

const (
	previewBytes = 200
	// Indentation multiplies a document's size by its depth, and colours by about ten.
	maxIndentedDepth = 24
	maxColouredBytes = 128 << 10
)

// shownField is a key, a value or a header as a page shows it. It is plain text, which the template escapes.
type shownField struct {
	Kind      string // null, empty, JSON, text or binary
	Parts     []part
	SizeBytes int
	// ShownBytes is set if that is less than all.
	ShownBytes int
}

// part is a run of text, and the class that colours it, if any.
type part struct{ Class, Text string }

func present(f admin.Field) shownField {
	shown := shownField{SizeBytes: f.SizeBytes}
	if len(f.Bytes) < f.SizeBytes {
		shown.ShownBytes = len(f.Bytes)
	}
	text, isText := asText(f)
	switch {
	case f.Bytes == nil:
		shown.Kind = "null"
	case f.SizeBytes == 0:
		shown.Kind = "empty"
	case !isText:
		shown.Kind, shown.Parts = "binary", []part{{Text: hex.Dump(f.Bytes)}}
	case shown.ShownBytes == 0 && isJSONDocument(f.Bytes):
		shown.Kind, shown.Parts = "JSON", formatJSON(f.Bytes)
	default:
		shown.Kind, shown.Parts = "text", []part{{Text: text}}
	}
	return shown
}

// preview returns the start of a field, for one line.
func preview(f admin.Field) string {
	text, isText := asText(f)
	if !isText {
		text = fmt.Sprintf("% x", f.Bytes[:min(len(f.Bytes), previewBytes)])
	}
	if len(text) > previewBytes {
		return strings.ToValidUTF8(text[:previewBytes], "") + "…"
	}
	return text
}

// asText forgives the half of a character at which a long field was cut.
func asText(f admin.Field) (text string, ok bool) {
	whole := f.Bytes
	for len(f.Bytes) < f.SizeBytes && len(whole) > max(len(f.Bytes)-utf8.UTFMax+1, 0) && !utf8.Valid(whole) {
		whole = whole[:len(whole)-1]
	}
	isInvisible := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t' }
	return string(whole), utf8.Valid(whole) && !bytes.ContainsFunc(whole, isInvisible)
}

func isJSONDocument(text []byte) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 0 && (text[0] == '{' || text[0] == '[') && json.Valid(text)
}

var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*":?|[-\w.+]+|[^-"\w]+`)

// formatJSON changes only the spaces between tokens, so large numbers and the order of keys stay as they were sent.
func formatJSON(document []byte) (parts []part) {
	if jsonDepth(document) > maxIndentedDepth {
		return []part{{Text: string(document)}}
	}
	var indented bytes.Buffer
	_ = json.Indent(&indented, bytes.TrimSpace(document), "", "  ") // it is valid
	if indented.Len() > maxColouredBytes {
		return []part{{Text: indented.String()}}
	}
	for _, token := range jsonToken.FindAllString(indented.String(), -1) {
		class := ""
		switch {
		case token[0] == '"' && strings.HasSuffix(token, ":"):
			class = "key"
		case token[0] == '"':
			class = "string"
		case token[0] == '-' || unicode.IsDigit(rune(token[0])) || unicode.IsLetter(rune(token[0])):
			class = "literal"
		}
		parts = append(parts, part{Class: class, Text: token})
	}
	return parts
}

func jsonDepth(document []byte) (deepest int) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	for depth := 0; ; deepest = max(deepest, depth) {
		switch token, err := decoder.Token(); {
		case err != nil:
			return deepest
		case token == json.Delim('{') || token == json.Delim('['):
			depth++
		case token == json.Delim('}') || token == json.Delim(']'):
			depth--
		}
	}
}
