package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lineBlock is the whole lines that one read brought, or the error that ended the input.
type lineBlock struct {
	lines [][]byte
	err   error
}

// readBlocks reads lines until the input ends. As in Java, a line ends with LF, CR or both. A byte order mark is
// obeyed; without one the bytes pass as they are. A read cannot be interrupted, so the goroutine may last until the
// process ends.
func readBlocks(input io.Reader, limitBytes int) <-chan lineBlock {
	blocks := make(chan lineBlock, 1)
	limitBytes = max(2*limitBytes, 64<<20) // a line a little too long fails alone
	go func() {
		defer close(blocks)
		buffered := bufio.NewReader(input)
		input = buffered
		// The decoder waits for three bytes, which a first short line may not have.
		if first, _ := buffered.Peek(1); len(first) == 1 && first[0] >= 0xef {
			input = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
		}
		scanner := bufio.NewScanner(input)
		scanner.Buffer(make([]byte, 64<<10), limitBytes)
		scanner.Split(wholeLines)
		for scanner.Scan() {
			blocks <- lineBlock{lines: splitLines(bytes.Clone(scanner.Bytes()))}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			blocks <- lineBlock{err: fmt.Errorf("it has no end within %d bytes", limitBytes)}
		} else if err != nil {
			blocks <- lineBlock{err: err}
		}
	}()
	return blocks
}

// wholeLines is a bufio.SplitFunc that takes all the lines there are. A last CR waits, since its LF may follow.
func wholeLines(data []byte, atEOF bool) (int, []byte, error) {
	end := len(data)
	if !atEOF {
		end = bytes.LastIndexAny(bytes.TrimSuffix(data, []byte("\r")), "\r\n") + 1
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

func splitLines(text []byte) [][]byte {
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	return bytes.Split(bytes.TrimSuffix(text, []byte("\n")), []byte("\n"))
}
