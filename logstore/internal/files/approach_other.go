//go:build !linux

package files

func approach(int, int64, int64) {}
