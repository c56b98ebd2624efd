package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Property is one entry of a .properties file.
type Property struct {
	Key, Value string
	Line       int // where the entry begins, from 1
}

const maxPropertiesBytes = 4 << 20

// ReadProperties returns the entries of a Java .properties file in order, repeated keys included.
//
// It differs from Java's reader where that one misreads in silence: the file may be UTF-8 or UTF-16 as well
// as Latin-1, spaces after a value are dropped, and a backslash before a letter or digit that makes no escape
// (as in C:\data) is an error.
func ReadProperties(path string) ([]Property, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPropertiesBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxPropertiesBytes {
		return nil, fmt.Errorf("%s: larger than %d MiB, so not a .properties file", path, maxPropertiesBytes>>20)
	}
	properties, err := parseProperties(data)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", path, err)
	}
	return properties, nil
}

// parseProperties begins its errors with the line's number.
func parseProperties(data []byte) ([]Property, error) {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(DecodeText(data)), "\n")
	var properties []Property
	for i := 0; i < len(lines); i++ {
		number := i + 1
		line := strings.TrimLeftFunc(lines[i], isBlank)
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		var joined strings.Builder
		for endsInEscape(line) {
			joined.WriteString(line[:len(line)-1])
			line = ""
			if i++; i < len(lines) {
				line = strings.TrimLeftFunc(lines[i], isBlank)
			}
		}
		joined.WriteString(line)
		if joined.Len() == 0 {
			continue
		}
		key, text, err := parseEntry(joined.String())
		if err != nil {
			return nil, fmt.Errorf("%d: %w", number, err)
		}
		properties = append(properties, Property{key, text, number})
	}
	return properties, nil
}

// isBlank includes the no-break space that pasting brings, and the byte order mark.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }

func endsInEscape(text string) bool {
	return (len(text)-len(strings.TrimRight(text, `\`)))%2 == 1
}

func parseEntry(line string) (key, text string, err error) {
	if strings.ContainsRune(line, 0) {
		return "", "", errors.New("holds a zero byte, so this is not a text file")
	}
	end, escaped := len(line), false
	for i, r := range line {
		if !escaped && (r == '=' || r == ':' || isBlank(r)) {
			end = i
			break
		}
		escaped = !escaped && r == '\\'
	}
	rest := strings.TrimLeftFunc(line[end:], isBlank)
	if rest != "" && (rest[0] == '=' || rest[0] == ':') {
		rest = strings.TrimLeftFunc(rest[1:], isBlank)
	}
	trimmed := strings.TrimRightFunc(rest, isBlank)
	if endsInEscape(trimmed) { // an escaped space stays
		_, size := utf8.DecodeRuneInString(rest[len(trimmed):])
		trimmed = rest[:len(trimmed)+size]
	}
	if key, err = unescape(line[:end]); err != nil {
		return "", "", err
	}
	if text, err = unescape(trimmed); err != nil {
		return "", "", fmt.Errorf("%s: %w", printable(key), err)
	}
	return key, text, nil
}

func unescape(text string) (string, error) {
	if !strings.Contains(text, `\`) {
		return text, nil
	}
	var units []uint16 // two \u escapes may make one character
	for runes := []rune(text); len(runes) > 0; runes = runes[1:] {
		r := runes[0]
		if r == '\\' && len(runes) > 1 {
			runes = runes[1:]
			r = runes[0]
			if i := strings.IndexRune("tnrf", r); i >= 0 {
				r = rune("\t\n\r\f"[i])
			} else if r == 'u' {
				unit, err := strconv.ParseUint(string(runes[1:min(5, len(runes))]), 16, 16)
				if err != nil || len(runes) < 5 {
					return "", errors.New(`\u must be followed by four hexadecimal digits; write \\ for a backslash`)
				}
				units, runes = append(units, uint16(unit)), runes[4:]
				continue
			} else if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return "", fmt.Errorf(`\%c is not an escape; write \\ for a backslash, or / in a path`, r)
			}
		}
		units = utf16.AppendRune(units, r)
	}
	return string(utf16.Decode(units)), nil
}

// DecodeText knows UTF-16 by its byte order mark, or by the zero byte of a first ASCII character.
func DecodeText(data []byte) string {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order == nil {
		data = bytes.TrimPrefix(data, []byte("\ufeff"))
		if utf8.Valid(data) {
			return string(data)
		}
	}
	var units []uint16
	if order == nil { // Latin-1
		for _, b := range data {
			units = append(units, uint16(b))
		}
	} else {
		for ; len(data) >= 2; data = data[2:] {
			units = append(units, order.Uint16(data))
		}
	}
	return string(utf16.Decode(units))
}

// printable quotes a key that would break the one line of a message.
func printable(key string) string {
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(key)
	}
	return key
}
