package files

import "golang.org/x/sys/unix"

// allocate is for ext4 alone. XFS allocates ahead by itself, and file systems that
// copy on write would only lose by it.
func allocate(fd int, position, length int64) bool {
	var volume unix.Statfs_t
	if err := unix.Fstatfs(fd, &volume); err != nil || volume.Type != unix.EXT4_SUPER_MAGIC {
		return false
	}
	_ = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, position, length) // It may fail halfway, and writes work without.
	return true
}
