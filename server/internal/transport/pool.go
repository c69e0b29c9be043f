package transport

import (
	"math/bits"
	"sync"
)

// maxPooledClass makes 16 MiB the largest buffer worth keeping.
const maxPooledClass = 24

// pools[n] holds buffers of 2^n bytes.
var pools [maxPooledClass + 1]sync.Pool

type buffer struct{ bytes []byte }

func classOf(size int) int { return bits.Len(uint(size - 1)) }

// bufferBytes is the memory that getBuffer takes.
func bufferBytes(size int) int {
	if class := classOf(size); class <= maxPooledClass {
		return 1 << class
	}
	return size
}

// getBuffer returns at least size bytes, which are not zeroed.
func getBuffer(size int) *buffer {
	class := classOf(size)
	if class > maxPooledClass {
		return &buffer{make([]byte, size)}
	}
	if b, ok := pools[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{make([]byte, 1<<class)}
}

func (b *buffer) release() {
	if class := classOf(len(b.bytes)); class <= maxPooledClass {
		pools[class].Put(b)
	}
}
