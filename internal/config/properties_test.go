package config

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestPropertiesAreReadHoweverTheyWereSaved(t *testing.T) {
	want := []Property{{"a.b", "x,é", 2}, {"c", "d=e", 4}}
	plain := "# note \\\na.b=x,\\\n  é\nc=d=e\n"
	for name, text := range map[string]string{
		"plain":               plain,
		"byte order mark":     "\ufeff" + plain,
		"CRLF":                strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(plain, "\n", "\r"),
		"Latin-1":             strings.ReplaceAll(plain, "é", "\xe9"),
		"UTF-16 LE":           inUTF16("\ufeff"+plain, binary.LittleEndian),
		"UTF-16 BE":           inUTF16("\ufeff"+plain, binary.BigEndian),
		"UTF-16 without mark": inUTF16(plain, binary.LittleEndian),
		"no last newline":     strings.TrimSuffix(plain, "\n"),
		"spaces and colons":   "! note\n  a.b : x,\\\n\t\\u00e9  \nc\u00a0d\\=e\t\n",
	} {
		if got, err := parseProperties([]byte(text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestPropertyValues(t *testing.T) {
	for text, want := range map[string]string{
		`k`:                      "",
		`k=`:                     "",
		`k==v`:                   "=v",
		`k=${file:/a:b}`:         "${file:/a:b}",
		`k=C:\\data\\`:           `C:\data\`,
		`k=a\tb\ `:               "a\tb ",
		`k=\ud83d\ude00`:         "😀",
		`k=v # not a comment`:    "v # not a comment",
		"k=a\\\n# not a comment": "a# not a comment",
		`k=ends\`:                "ends",
	} {
		if got, err := parseProperties([]byte(text)); err != nil || !slices.Equal(got, []Property{{"k", want, 1}}) {
			t.Errorf("%q: got %+v, %v; want %q", text, got, err, want)
		}
	}
}

func TestPropertiesThatJavaWouldMisreadAreErrors(t *testing.T) {
	for text, want := range map[string]string{
		"\nlog.dirs=C:\\data": `2: log.dirs: \d is not an escape`,
		`k=C:\users`:          `1: k: \u must be followed by four`,
		`k=\u12`:              `1: k: \u must be followed by four`,
		"k=v\x00":             "1: holds a zero byte",
	} {
		if _, err := parseProperties([]byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

// FuzzProperties checks that whatever is read can be written out with escapes and read back the same.
func FuzzProperties(f *testing.F) {
	for _, seed := range []string{"a=b\\\r\n c\n#x\nd:e ", "\xff\xfea\x00=\x00b\x00", `k\ y=\u00e9\ `, "\\\n\n=\\"} {
		f.Add([]byte(seed))
	}
	escape := func(text string) string {
		var out strings.Builder
		for _, unit := range utf16.Encode([]rune(text)) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
		return out.String()
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		properties, err := parseProperties(data)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\r\n") {
				t.Fatalf("the error takes more than a line: %q", err)
			}
			return
		}
		var written strings.Builder
		for i, p := range properties {
			written.WriteString(escape(p.Key) + "=" + escape(p.Value) + "\n")
			properties[i].Line = i + 1
		}
		if again, err := parseProperties([]byte(written.String())); err != nil || !slices.Equal(again, properties) {
			t.Fatalf("read %+v, then %+v, %v", properties, again, err)
		}
	})
}
