package vfs

// DefaultReserve is the default of klamm.log.dir.reserve.bytes.
const DefaultReserve = 64 << 20

// Reserve returns how many bytes of the volume a setting keeps free. The default
// shrinks to a tenth of a small volume; any other value is used as it is.
func (s Space) Reserve(setting int64) int64 {
	if setting == DefaultReserve {
		return min(setting, s.Total/10)
	}
	return max(setting, 0)
}
