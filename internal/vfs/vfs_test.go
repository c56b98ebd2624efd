package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// onBoth holds Mem to what the real file system does.
func onBoth(t *testing.T, test func(t *testing.T, fsys FS, dir string)) {
	t.Run("os", func(t *testing.T) { test(t, OS(), t.TempDir()) })
	t.Run("mem", func(t *testing.T) {
		mem := NewMem()
		must(t, mem.MkdirAll("/root"))
		test(t, mem, "/root")
	})
}

func TestFilesAndDirectories(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys FS, root string) {
		dir := filepath.Join(root, "a", "b")
		name := filepath.Join(dir, "file")
		_, err := fsys.OpenFile(name, os.O_RDWR|os.O_CREATE)
		wantError(t, err, fs.ErrNotExist)
		must(t, MkdirSynced(fsys, dir))
		f, err := fsys.OpenFile(name, os.O_RDWR|os.O_CREATE)
		must(t, err)
		_, err = f.WriteAt([]byte("abcd"), 2)
		must(t, errors.Join(err, f.Truncate(5), f.Sync()))
		buf := make([]byte, 8)
		if n, err := f.ReadAt(buf, 1); !errors.Is(err, io.EOF) || string(buf[:n]) != "\x00abc" {
			t.Fatalf("read %q, %v", buf[:n], err)
		}
		if _, real := Descriptor(f); real != (fsys == OS()) {
			t.Fatalf("Descriptor says %v", real)
		}
		must(t, f.Close())
		_, err = f.ReadAt(buf, 0)
		wantError(t, err, fs.ErrClosed)

		must(t, fsys.Rename(name, name+"2"))
		if entries, err := fsys.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "file2" {
			t.Fatalf("listed %v, %v", entries, err)
		}
		if total, free, err := fsys.Space(dir); err != nil || free <= 0 || free > total {
			t.Fatalf("%d of %d bytes free, %v", free, total, err)
		}
		if fsys.Remove(dir) == nil {
			t.Fatal("removed a directory that is not empty")
		}
		must(t, errors.Join(fsys.RemoveAll(dir), fsys.RemoveAll(dir)))
		wantError(t, fsys.Remove(dir), fs.ErrNotExist)
	})
}

func TestLockKeepsOutTheSameProcess(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys FS, dir string) {
		for range 2 {
			held, err := fsys.Lock(filepath.Join(dir, "lock"))
			must(t, err)
			_, err = fsys.Lock(filepath.Join(dir, "lock"))
			wantError(t, err, ErrLocked)
			must(t, held.Close())
		}
	})
}

func TestCheckedFileShowsAnyDamage(t *testing.T) {
	mem, content := NewMem(), AppendChecked(nil, []byte("payload"))
	for i := range content {
		flipped := bytes.Clone(content)
		flipped[i] ^= 0x10
		for _, bad := range [][]byte{flipped, content[:i], append(bytes.Clone(content), 0)} {
			must(t, Replace(mem, "file", bad))
			_, err := ReadChecked(mem, "file")
			wantError(t, err, ErrDamaged)
		}
	}
}

func TestWriteCheckedIsAtomicAndDurable(t *testing.T) {
	mem, before, after := NewMem(), bytes.Repeat([]byte("a"), 2000), bytes.Repeat([]byte("b"), 3000)
	must(t, WriteChecked(mem, "/file", before))
	mem.SetFault(func(op Op, _ string) error {
		for seed := range uint64(30) {
			if got, err := ReadChecked(mem.Crash(seed), "/file"); !bytes.Equal(got, before) && !bytes.Equal(got, after) {
				t.Fatalf("seed %d before %s: %v", seed, op, err)
			}
		}
		return nil
	})
	must(t, WriteChecked(mem, "/file", after))
	if got, err := ReadChecked(mem.Crash(0), "/file"); !bytes.Equal(got, after) {
		t.Fatalf("the new content is not durable: %v", err)
	}
}

func TestCrashKeepsWhatIsSyncedAndTearsTheRest(t *testing.T) {
	mem, content := NewMem(), bytes.Repeat([]byte{1}, 8*sectorBytes)
	f, err := mem.OpenFile("/file", os.O_RDWR|os.O_CREATE)
	must(t, err)
	_, err = f.WriteAt(content[:700], 0)
	must(t, errors.Join(err, f.Sync()))
	_, err = mem.Kill().Crash(0).Stat("/file")
	wantError(t, err, fs.ErrNotExist)

	must(t, mem.SyncDir("/"))
	_, err = f.WriteAt(content[700:], 700)
	must(t, err)
	seen := map[string]bool{}
	for seed := range uint64(100) {
		got, err := ReadFile(mem.Crash(seed), "/file")
		again, _ := ReadFile(mem.Crash(seed), "/file")
		if !bytes.HasPrefix(got, content[:700]) || !bytes.Equal(got, again) {
			t.Fatalf("seed %d lost synced bytes or does not repeat: %v", seed, err)
		}
		seen["whole"] = seen["whole"] || bytes.Equal(got, content)
		seen["short"] = seen["short"] || len(got) > 700 && len(got) < len(content)
		seen["holed"] = seen["holed"] || bytes.Contains(got, []byte{0, 1})
	}
	if !seen["whole"] || !seen["short"] || !seen["holed"] {
		t.Fatalf("outcomes: %v", seen)
	}
	must(t, SyncDisk(f))
	if got, _ := ReadFile(mem.Crash(0), "/file"); !bytes.Equal(got, content) {
		t.Fatal("SyncDisk left data unsynced")
	}
}

func TestAFailedSyncIsNeverAShortage(t *testing.T) {
	for _, failing := range []Op{OpWrite, OpSync, OpSyncDir} {
		mem := NewMem()
		mem.SetFault(func(op Op, _ string) error { return map[Op]error{failing: syscall.ENOSPC}[op] })
		if err := WriteChecked(mem, "file", nil); err == nil || IsShortage(err) != (failing == OpWrite) {
			t.Errorf("%s: %v", failing, err)
		}
	}
}

func TestCacheBoundsOpenFilesButClosesNoneInUse(t *testing.T) {
	const limit, workers = 8, 4
	cache := NewCache(NewMem(), limit)
	var handles []*Handle
	for i := range 50 {
		h, err := cache.Create(fmt.Sprint(i))
		must(t, err)
		handles = append(handles, h)
	}
	held, err := handles[0].Acquire()
	must(t, err)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for i := range 1000 {
				h := handles[(i*(worker+1))%len(handles)]
				f, err := h.Acquire()
				if err == nil {
					_, err = f.WriteAt([]byte{1}, 0)
					h.Release()
				}
				if err != nil || cache.Len() > limit+workers {
					t.Errorf("%d files are open, %v", cache.Len(), err)
					return
				}
			}
		})
	}
	group.Wait()
	for _, h := range handles {
		h.Close()
	}
	must(t, held.Sync())
	handles[0].Release()
	wantError(t, held.Sync(), fs.ErrClosed)
	if _, err := handles[0].Acquire(); !errors.Is(err, fs.ErrClosed) || cache.Len() != 0 {
		t.Fatalf("%d files are open, %v", cache.Len(), err)
	}
}

func TestACacheThatIsALittleTooSmallStillHasMostFilesOpen(t *testing.T) {
	const limit, files = 80, 100
	mem, opens := NewMem(), 0
	mem.SetFault(func(op Op, _ string) error {
		if op == OpOpen {
			opens++
		}
		return nil
	})
	cache := NewCache(mem, limit)
	for _, load := range []string{"first", "second"} {
		var handles []*Handle
		for i := range files {
			h, err := cache.Create(fmt.Sprint(load, i))
			must(t, err)
			handles = append(handles, h)
		}
		for range 50 {
			opens = 0
			for _, h := range handles {
				_, err := h.Acquire()
				must(t, err)
				h.Release()
			}
		}
		if opens < files-limit || opens > files/3 {
			t.Errorf("a lap of the %s load opened %d of its %d files", load, opens, files)
		}
	}
}

func TestCachesOnSeveralFileSystemsShareALimit(t *testing.T) {
	first := NewCache(NewMem(), 2)
	for _, cache := range []*Cache{first, first.On(NewMem())} {
		for _, name := range []string{"/a", "/b"} {
			if _, err := cache.Create(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	if first.Len() != 2 {
		t.Fatalf("%d files are open", first.Len())
	}
}
