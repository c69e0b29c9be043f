package clientcmd

import (
	"math"
	"testing"
)

func TestNumbersArePrintedAsJavaPrintsThem(t *testing.T) {
	for f, want := range map[float64]string{
		0: "0.0", 50: "50.0", -0.5: "-0.5", 0.001: "0.001", 0.0001: "1.0E-4", 9999999: "9999999.0",
		1e7: "1.0E7", 10485760: "1.048576E7", math.Inf(-1): "-Infinity",
	} {
		if got := JavaFloat(f, 64); got != want {
			t.Errorf("%v is %q, want %q", f, got, want)
		}
	}
}

func TestSizesTakeTheLargestUnitThatFits(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1024: "1.0 KiB", 12276090: "11.7 MiB", math.MaxInt64: "8.0 EiB"} {
		if got := FormatBytes(n); got != want {
			t.Errorf("%d is %q, want %q", n, got, want)
		}
	}
}
