package memfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, f *FS, name, data string) vfs.File {
	t.Helper()
	file, err := f.OpenFile(name, os.O_RDWR|os.O_CREATE)
	must(t, err)
	write(t, file, data, 0)
	return file
}

func write(t *testing.T, file vfs.File, data string, offset int64) {
	t.Helper()
	_, err := file.WriteAt([]byte(data), offset)
	must(t, err)
}

// dump describes everything below dir, such as "a=data d(b=data)".
func dump(t *testing.T, fsys vfs.FS, dir string) string {
	t.Helper()
	entries, err := fsys.ReadDir(dir)
	must(t, err)
	var parts []string
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.IsDir() {
			parts = append(parts, entry.Name()+"("+dump(t, fsys, name)+")")
			continue
		}
		file, err := fsys.OpenFile(name, os.O_RDONLY)
		must(t, err)
		data, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
		must(t, err, file.Close())
		parts = append(parts, entry.Name()+"="+string(data))
	}
	return strings.Join(parts, " ")
}

// outcomes returns every disk that such a crash leaves, over many seeds.
func outcomes(t *testing.T, f *FS, loss Loss) []string {
	t.Helper()
	seen := make(map[string]bool)
	for seed := range uint64(200) {
		disk := dump(t, f.Crash(loss, seed), "/")
		if again := dump(t, f.Crash(loss, seed), "/"); again != disk {
			t.Fatalf("seed %d gave %q, then %q", seed, disk, again)
		}
		seen[disk] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func wantOutcomes(t *testing.T, f *FS, loss Loss, want ...string) {
	t.Helper()
	slices.Sort(want)
	if got := outcomes(t, f, loss); !slices.Equal(got, want) {
		t.Errorf("%v leaves %q, want %q", loss, got, want)
	}
}

// randomStep does the same to any file system for the same seed, and describes the result.
func randomStep(fsys vfs.FS, root string, seed uint64) string {
	random := rand.New(rand.NewPCG(seed, 0))
	name := func() string {
		names := []string{"a", "b", "c", "a/a", "a/b", "b/a", "a/a/a"}
		return path.Join(root, names[random.IntN(len(names))])
	}
	var err error
	switch kind := random.IntN(10); kind {
	case 0:
		err = fsys.MkdirAll(name())
	case 1, 2:
		err = fsys.Rename(name(), name())
	case 3:
		err = fsys.Remove(name())
	case 4:
		return fmt.Sprint("remove all ", fsys.RemoveAll(name()) == nil)
	default:
		flags := []int{0, os.O_CREATE, os.O_CREATE, os.O_CREATE | os.O_EXCL, os.O_TRUNC}
		var file vfs.File
		if file, err = fsys.OpenFile(name(), os.O_RDWR|flags[random.IntN(len(flags))]); err != nil {
			break
		}
		defer file.Close()
		if offset := random.Int64N(3 * pageSize); kind == 5 {
			err = file.Truncate(offset)
		} else {
			_, err = file.WriteAt(bytes.Repeat([]byte{byte(seed)}, random.IntN(2*pageSize)), offset)
		}
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return fmt.Sprint(err == nil, errno)
}

func TestItBehavesAsTheOperatingSystemDoes(t *testing.T) {
	f, root := New(), t.TempDir()
	for seed := range uint64(1500) {
		if got, want := randomStep(f, "/", seed), randomStep(vfs.OS{}, root, seed); got != want {
			t.Fatalf("step %d: got %s, want %s", seed, got, want)
		}
		if seed%5 == 0 && dump(t, f, "/") != dump(t, vfs.OS{}, root) {
			t.Fatalf("the files differ after step %d", seed)
		}
	}
	if image := f.Crash(LoseNothing, 0); image.Used() != f.Used() || f.OpenFiles() != 0 {
		t.Errorf("%d bytes counted for %d held, with %d files open", f.Used(), image.Used(), f.OpenFiles())
	}
}

func TestBytesAndNamesAreSyncedSeparately(t *testing.T) {
	f := New()
	must(t, f.MkdirAll("/d"))
	file := create(t, f, "/d/a", "one")
	must(t, f.SyncDir("/d"))
	wantOutcomes(t, f, LoseAll, "")
	must(t, f.SyncDir("/"))
	wantOutcomes(t, f, LoseAll, "d(a=)")
	must(t, file.Sync(), create(t, f, "/d/b", "two").Sync(), f.Remove("/d/a"))
	wantOutcomes(t, f, LoseAll, "d(a=one)")
	must(t, f.SyncDir("/d"))
	for _, loss := range PowerCuts() {
		wantOutcomes(t, f, loss, "d(b=two)")
	}
}

func TestEachLossKeepsItsOwnPartOfUnsyncedWrites(t *testing.T) {
	f := New()
	file := create(t, f, "a", "S")
	must(t, file.Sync(), f.SyncDir("/"))
	write(t, file, "xy", 1)
	write(t, file, "z", 3)
	wantOutcomes(t, f, LoseAll, "a=S")
	wantOutcomes(t, f, LoseTail, "a=S", "a=Sx", "a=Sxy", "a=Sxyz")
	wantOutcomes(t, f, ZeroTail, "a=S\x00\x00\x00", "a=Sx\x00\x00", "a=Sxy\x00", "a=Sxyz")
	wantOutcomes(t, f, LoseRandom, "a=S", "a=Sxy", "a=S\x00\x00z", "a=Sxyz")
	wantOutcomes(t, f, LoseNothing, "a=Sxyz")
	wantOutcomes(t, f.Crash(LoseNothing, 0), LoseAll, "a=S")

	must(t, file.Sync(), file.Truncate(1))
	wantOutcomes(t, f, LoseRandom, "a=S", "a=Sxyz")
}

func TestARenameIsAtomicButSyncsNoData(t *testing.T) {
	f := New()
	must(t, create(t, f, "a", "old").Sync(), f.SyncDir("/"))
	draft := create(t, f, "tmp", "n")
	must(t, f.Rename("tmp", "a"))
	wantOutcomes(t, f, LoseRandom, "a=old", "a=old tmp=", "a=old tmp=n", "a=", "a=n")
	must(t, draft.Sync())
	wantOutcomes(t, f.Crash(LoseNothing, 0), LoseTail, "a=old", "a=old tmp=n", "a=n")

	must(t, f.MkdirAll("d"), f.SyncDir("/"), create(t, f, "b", "m").Sync(), f.Rename("b", "d/b"), f.SyncDir("d"))
	wantOutcomes(t, f, LoseRandom, "a=n d(b=m)")
}

func TestAnInterceptorCanCrashOrFailAnyOperation(t *testing.T) {
	f := New()
	var seen []string
	f.Intercept(func(op Op) error {
		seen = append(seen, fmt.Sprintf("%d %s %s [%s]", op.Number, op.Kind, op.Path, dump(t, f.Crash(LoseNothing, 0), "/")))
		if op.Kind == Truncate {
			return syscall.EIO
		}
		return nil
	})
	file := create(t, f, "/a", "x")
	if err := file.Truncate(0); !errors.Is(err, syscall.EIO) {
		t.Errorf("Truncate = %v", err)
	}
	must(t, file.Sync())
	if want := []string{"1 create /a []", "2 write /a [a=]", "3 truncate /a [a=x]", "4 sync /a [a=x]"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
	if f.Count() != 4 || f.Count(Sync, SyncDir) != 1 {
		t.Errorf("counted %d operations and %d syncs", f.Count(), f.Count(Sync, SyncDir))
	}
	if f.Halt(); !errors.Is(f.Remove("/a"), syscall.EIO) {
		t.Error("a halted disk still works")
	}
}

func TestAFullDiskWritesWhatFitsAndHolesAreFree(t *testing.T) {
	f := New()
	f.SetCapacity(3 * pageSize)
	sparse := create(t, f, "sparse", "")
	write(t, sparse, "x", 1<<50)
	file := create(t, f, "a", "")
	if n, err := file.WriteAt(make([]byte, 3*pageSize), 0); n != 2*pageSize || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("wrote %d bytes, %v", n, err)
	}
	write(t, file, "over", 0)
	wantFree := func(want int64) {
		t.Helper()
		if space, err := f.Space("/"); err != nil || space != (vfs.Space{Total: 3 * pageSize, Free: want}) {
			t.Errorf("space %+v, %v; want %d free", space, err, want)
		}
	}
	must(t, f.Remove("a"))
	wantFree(0)
	must(t, file.Close())
	wantFree(2 * pageSize)
}

func TestDescriptorsAndLocks(t *testing.T) {
	f := New()
	lock, err := f.Lock(".lock")
	must(t, err)
	if _, err := f.Lock(".lock"); !errors.Is(err, vfs.ErrLocked) {
		t.Errorf("a second lock: %v", err)
	}
	_, err = f.Crash(LoseNothing, 0).Lock(".lock")
	must(t, err, lock.Close())
	_, err = f.Lock(".lock")
	must(t, err)

	file, err := f.OpenFile(".lock", os.O_RDONLY)
	must(t, err, f.SetModTime(".lock", 42))
	if info, err := file.Stat(); err != nil || info.ModTime().UnixMilli() != 42 {
		t.Errorf("Stat = %+v, %v", info, err)
	}
	if _, err := file.WriteAt([]byte("x"), 0); !errors.Is(err, syscall.EBADF) {
		t.Errorf("a write to a read-only file: %v", err)
	}
	must(t, file.Close())
	if _, err := file.ReadAt(make([]byte, 1), 0); !errors.Is(err, fs.ErrClosed) || !errors.Is(file.Close(), fs.ErrClosed) {
		t.Errorf("a read after closing: %v", err)
	}
}

func TestInspectionIsNeitherCountedNorIntercepted(t *testing.T) {
	disk := New()
	if err := disk.MkdirAll("/a"); err != nil {
		t.Fatal(err)
	}
	disk.Halt()
	if _, err := disk.Inspect().Stat("/a"); err != nil || disk.Count() != 1 {
		t.Errorf("got %v after %d operations, want no error after 1", err, disk.Count())
	}
}
