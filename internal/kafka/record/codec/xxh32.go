package codec

import "math/bits"

// xxh32 is the checksum of LZ4 frames, with seed 0. The library keeps its own
// private.
func xxh32(data []byte) uint32 {
	const prime1, prime2, prime3, prime4, prime5 = 2654435761, 2246822519, 3266489917, 668265263, 374761393
	size := uint32(len(data))

	h := uint32(prime5)
	if len(data) >= 16 {
		lanes := [4]uint32{prime1 + prime2 - 1<<32, prime2, 0, 1<<32 - prime1}
		for ; len(data) >= 16; data = data[16:] {
			for i := range lanes {
				lanes[i] = bits.RotateLeft32(lanes[i]+le.Uint32(data[4*i:])*prime2, 13) * prime1
			}
		}
		h = bits.RotateLeft32(lanes[0], 1) + bits.RotateLeft32(lanes[1], 7) +
			bits.RotateLeft32(lanes[2], 12) + bits.RotateLeft32(lanes[3], 18)
	}
	h += size
	for ; len(data) >= 4; data = data[4:] {
		h = bits.RotateLeft32(h+le.Uint32(data)*prime3, 17) * prime4
	}
	for _, b := range data {
		h = bits.RotateLeft32(h+uint32(b)*prime5, 11) * prime1
	}
	h = (h ^ h>>15) * prime2
	h = (h ^ h>>13) * prime3
	return h ^ h>>16
}
