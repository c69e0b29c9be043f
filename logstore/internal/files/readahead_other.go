//go:build !linux

package files

func readAheadTo(int, int64, int64) {}
