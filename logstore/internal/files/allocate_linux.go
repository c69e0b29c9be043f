package files

import (
	"os"

	"golang.org/x/sys/unix"
)

// isExt4 holds for ext4 alone. XFS allocates ahead by itself, and file
// systems that copy on write would only lose by it.
func isExt4(fd int) bool {
	var volume unix.Statfs_t
	return unix.Fstatfs(fd, &volume) == nil && volume.Type == unix.EXT4_SUPER_MAGIC
}

func allocate(fd int, position, length int64) {
	if isExt4(fd) {
		_ = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, position, length) // It may fail halfway, and writes work without.
	}
}

func trim(fd int) error {
	const statBlock, overhead = 512, 32 << 10
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if file.Blocks*statBlock <= file.Size+overhead || !isExt4(fd) {
		return nil
	}
	if err := unix.Ftruncate(fd, file.Size); err != nil {
		return os.NewSyscallError("ftruncate", err)
	}
	// Records without timestamps age by the file's. If this fails, they are only kept longer.
	_ = unix.UtimesNanoAt(fd, "", []unix.Timespec{file.Atim, file.Mtim}, unix.AT_EMPTY_PATH)
	return nil
}
