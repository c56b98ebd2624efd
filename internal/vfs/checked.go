package vfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
)

// A checked file is the magic, a CRC-32C of all that follows it, the payload's length and the payload.
const (
	checkedMagic       = "KLMM"
	checkedHeaderBytes = 12
)

// ErrDamaged means that a checked file does not hold what was written.
var ErrDamaged = errors.New("the file is damaged: its checksum does not match")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteChecked replaces a file with payload and its checksum. A crash leaves the old file or the new one,
// and the new one once WriteChecked has returned.
func WriteChecked(fs FS, name string, payload []byte) error {
	return Replace(fs, name, AppendChecked(nil, payload))
}

// WriteUnsynced writes the same bytes as WriteChecked, in place and without a sync. A crash may leave the
// file damaged, so it suits what can be rebuilt.
func WriteUnsynced(fs FS, name string, payload []byte) error {
	f, err := fs.OpenFile(name, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	// Emptying the file first would make ext4 write it out as it is closed.
	content := AppendChecked(nil, payload)
	if _, err = f.WriteAt(content, 0); err == nil {
		err = f.Truncate(int64(len(content)))
	}
	return errors.Join(err, f.Close())
}

// ReadChecked returns the payload of a checked file. The error wraps fs.ErrNotExist for a missing file and
// ErrDamaged for a damaged one.
func ReadChecked(fs FS, name string) ([]byte, error) {
	content, err := ReadFile(fs, name)
	if err != nil {
		return nil, err
	}
	payload, rest, ok := CutChecked(content)
	if !ok || len(rest) > 0 {
		return nil, fmt.Errorf("read %s: %w", name, ErrDamaged)
	}
	return payload, nil
}

// AppendChecked appends payload to dst in the frame of a checked file.
func AppendChecked(dst, payload []byte) []byte {
	start := len(dst)
	dst = append(dst, checkedMagic+"\x00\x00\x00\x00"...)
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(payload)))
	dst = append(dst, payload...)
	binary.BigEndian.PutUint32(dst[start+4:], crc32.Checksum(dst[start+8:], castagnoli))
	return dst
}

// CutChecked splits off the first frame that AppendChecked wrote, if it is whole and sound.
func CutChecked(content []byte) (payload, rest []byte, ok bool) {
	if len(content) < checkedHeaderBytes || string(content[:4]) != checkedMagic {
		return nil, content, false
	}
	end := checkedHeaderBytes + int64(binary.BigEndian.Uint32(content[8:]))
	if end > int64(len(content)) || crc32.Checksum(content[8:end], castagnoli) != binary.BigEndian.Uint32(content[4:]) {
		return nil, content, false
	}
	return content[checkedHeaderBytes:end:end], content[end:], true
}
