package files

import (
	"errors"
	"os"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

// ErrNoVolumeSync reports that a directory's volume cannot be synced as a whole.
var ErrNoVolumeSync = errors.New("the volume cannot be synced as a whole")

// Volume identifies a file system that Dir.SyncVolume can sync. It is 0 for any other.
type Volume uint64

// Volume returns the volume that holds the file.
func (h *Handle) Volume() (volume Volume) {
	_ = h.withDescriptor(func(fd int) error { // The file's own sync will meet the error.
		volume = volumeOf(fd)
		return nil
	})
	return volume
}

// SyncVolume makes all that was written to the directory's volume survive a power cut,
// and says which volume that is. Whoever relies on it for a file calls CheckWriteBack
// next. Any error but ErrNoVolumeSync is Fatal.
func (d *Dir) SyncVolume() (volume Volume, err error) {
	err = ErrNoVolumeSync
	_ = d.withFile("", os.O_RDONLY, func(dir vfs.File) error {
		if fd := int(descriptor(dir)); fd >= 0 {
			if volume = volumeOf(fd); volume != 0 {
				err = syncVolume(fd)
			}
		}
		return nil
	})
	return volume, err
}

// CheckWriteBack fails, as Sync would, if the kernel could not write some of the file.
func (h *Handle) CheckWriteBack() error {
	return h.withDescriptor(func(fd int) error { return Fatal(checkWriteBack(fd)) })
}
