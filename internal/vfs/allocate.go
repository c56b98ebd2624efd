package vfs

import (
	"crypto/rand"
	"errors"
)

// Allocate grows a file to a size, with blocks that are its own from then on. If the disk fills up midway the file
// keeps what it got.
func Allocate(f File, sizeBytes int64) error {
	const stepBytes = 1 << 20
	var filler []byte
	for {
		from, err := f.Size()
		if err != nil || from >= sizeBytes {
			return err
		}
		step := min(sizeBytes-from, stepBytes)
		err = errors.ErrUnsupported
		if native, ok := unwrap(f).(interface{ allocate(from, bytes int64) error }); ok {
			err = native.allocate(from, step)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			if filler == nil {
				filler = make([]byte, step)
				rand.Read(filler) // which no file system can compress
			}
			_, err = f.WriteAt(filler[:step], from)
		}
		if err != nil {
			return err
		}
	}
}

// unwrap returns the file behind one that a layer above has wrapped.
func unwrap(f File) File {
	if wrapper, ok := f.(interface{ Unwrap() File }); ok {
		return wrapper.Unwrap()
	}
	return f
}
