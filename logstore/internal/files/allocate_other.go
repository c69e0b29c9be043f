//go:build !linux

package files

func allocate(int, int64, int64) bool { return false }
