//go:build !linux

package files

func allocate(int, int64, int64) {}

func trim(int) error { return nil }
