//go:build !linux

package files

func allocate(int, int64, int64) error    { return nil }
func readAheadTo(int, int64, int64) error { return nil }
func trim(int) error                      { return nil }
