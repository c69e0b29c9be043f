package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

var compressing = []Codec{Gzip, Snappy, LZ4, Zstd}

// sample is text, then bytes that no codec can shrink.
func sample(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var data []byte
	for len(data) < size/2 {
		data = fmt.Appendf(data, "word%d ", random.IntN(300))
	}
	for len(data) < size {
		data = le.AppendUint64(data, random.Uint64())
	}
	return data[:size]
}

func compress(data []byte, options Options) []byte {
	w := NewWriter([]byte("before"), options)
	for chunk := range slices.Chunk(data, 5000) {
		w.Append(chunk)
	}
	return w.Finish()[len("before"):]
}

// decompress leaves a tail unread at each step, as a walk over records does.
func decompress(src []byte, options Options) (out []byte, err error) {
	err = Run(func(slot *Slot) (err error) {
		out, err = decompressIn(slot, src, options)
		return err
	})
	return out, err
}

func decompressIn(slot *Slot, src []byte, options Options) ([]byte, error) {
	r := NewReader(src, options, slot)
	defer r.Close()
	var out, unread []byte
	for {
		data, err := r.More(unread, 100)
		if err != nil || len(data) < 100 {
			return append(out, data...), err
		}
		out, unread = append(out, data[:len(data)-7]...), data[len(data)-7:]
	}
}

func mustDecompress(t *testing.T, name string, src []byte, options Options, want []byte) {
	t.Helper()
	if got, err := decompress(src, options); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s: got %d bytes and %v, want %d", name, len(got), err, len(want))
	}
}

func libraryLZ4(t *testing.T, data []byte, options ...lz4.Option) []byte {
	t.Helper()
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	err := w.Apply(options...)
	_, writeErr := w.Write(data)
	if err := errors.Join(err, writeErr, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestEveryCodecReturnsItsInput(t *testing.T) {
	for _, c := range compressing {
		for _, size := range []int{0, 1, blockBytes, blockBytes + 1, 200_000} {
			options := Options{Codec: c}
			mustDecompress(t, fmt.Sprint(c, size), compress(sample(size), options), options, sample(size))
		}
	}
}

func TestLevelsChangeTheOutput(t *testing.T) {
	data := sample(100_000)[:50_000]
	for _, c := range []Codec{Gzip, LZ4, Zstd} {
		low := compress(data, Options{Codec: c, Levels: Levels{Gzip: 1, LZ4: 1, Zstd: -131072}})
		high := compress(data, Options{Codec: c, Levels: Levels{Gzip: 9, LZ4: 17, Zstd: 22}})
		if len(high) >= len(low) {
			t.Errorf("%s: %d bytes at a high level and %d at a low one", c, len(high), len(low))
		}
		mustDecompress(t, c.String(), low, Options{Codec: c}, data)
		mustDecompress(t, c.String(), high, Options{Codec: c}, data)
	}
}

func TestOtherImplementationsReadOurFrames(t *testing.T) {
	data := sample(200_000)
	if got, err := io.ReadAll(lz4.NewReader(bytes.NewReader(compress(data, Options{Codec: LZ4})))); err != nil || !bytes.Equal(got, data) {
		t.Errorf("lz4: %v", err)
	}
	if got, err := xerial.Decode(compress(data, Options{Codec: Snappy})); err != nil || !bytes.Equal(got, data) {
		t.Errorf("snappy: %v", err)
	}
}

func TestWeReadOtherClientsFrames(t *testing.T) {
	data := sample(200_003)
	twice := slices.Concat(data, data)
	joined := func(c Codec) []byte { return bytes.Repeat(compress(data, Options{Codec: c}), 2) }
	for name, c := range map[string]struct {
		codec     Codec
		src, want []byte
	}{
		"bare snappy":          {Snappy, snappy.Encode(nil, data), data},
		"joined snappy":        {Snappy, joined(Snappy), twice},
		"joined gzip":          {Gzip, joined(Gzip), twice},
		"joined zstd":          {Zstd, joined(Zstd), twice},
		"lz4 in 4 MiB blocks":  {LZ4, libraryLZ4(t, data), data},
		"lz4 with every extra": {LZ4, libraryLZ4(t, data, lz4.BlockChecksumOption(true), lz4.SizeOption(200_003), lz4.BlockSizeOption(lz4.Block64Kb)), data},
	} {
		mustDecompress(t, name, c.src, Options{Codec: c.codec}, c.want)
	}
}

// runs is a zstd frame of 128 KiB runs of zeros, with no stated size.
func runs(windowLog byte, blocks int) []byte {
	frame := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, (windowLog - 10) << 3}
	frame = append(frame, bytes.Repeat([]byte{2, 0, 0x10, 0}, blocks)...)
	frame[len(frame)-4] |= 1
	return frame
}

func TestZstdWindowsUpToLevel22AreRead(t *testing.T) {
	for _, c := range []struct {
		windowLog byte
		blocks    int
	}{{21, 8}, {21, 9}, {27, 1}, {24, 9}, {21, 1}} {
		mustDecompress(t, fmt.Sprint(c), runs(c.windowLog, c.blocks), Options{Codec: Zstd}, make([]byte, c.blocks<<17))
	}
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	data := sample(2 * wholeZstdBytes)
	mustDecompress(t, "a stated size", encoder.EncodeAll(data, nil), Options{Codec: Zstd}, data)
}

func TestALongStreamNeedsOnlyASmallBuffer(t *testing.T) {
	r := NewReader(runs(21, 200), Options{Codec: Zstd}, nil)
	defer r.Close()
	r.buf, r.total = nil, math.MaxInt32-20<<20
	var err error
	for data := []byte{0}; err == nil && len(data) > 0; {
		data, err = r.More(nil, 1)
	}
	if !errors.Is(err, ErrTooLarge) || cap(r.buf) > wholeZstdBytes {
		t.Errorf("got %v with a buffer of %d bytes", err, cap(r.buf))
	}
}

func TestMoreCallersThanSlotsAllFinish(t *testing.T) {
	data := sample(70_000)
	var callers sync.WaitGroup
	for i := range 3 * len(slots) {
		options := Options{Codec: compressing[i%len(compressing)]}
		src := compress(data, options)
		callers.Go(func() { mustDecompress(t, options.Codec.String(), src, options, data) })
	}
	callers.Wait()
}

func TestWhatConsumersCannotReadIsRefused(t *testing.T) {
	data := sample(2000)
	changed := func(src []byte, at int, bits byte) []byte { src[at] ^= bits; return src }
	for name, c := range map[string]struct {
		codec Codec
		src   []byte
		cause string
	}{
		"a gigabyte of snappy":  {Snappy, append(binary.AppendUvarint(nil, 1<<30), 0), "claims to hold 1073741824"},
		"S2's repeats":          {Snappy, []byte{9, 0, 'a', 1, 1, 1, 0}, "corrupt"},
		"dependent lz4 blocks":  {LZ4, changed(libraryLZ4(t, data), 4, lz4Independent), "depend on each other"},
		"an lz4 dictionary":     {LZ4, changed(libraryLZ4(t, data), 4, 1), "descriptor"},
		"a bad lz4 block":       {LZ4, changed(libraryLZ4(t, data, lz4.BlockChecksumOption(true)), 20, 1), "block does not match"},
		"magic 0's lz4 in 2":    {LZ4, compress(data, Options{Codec: LZ4, Magic0: true}), "descriptor does not match"},
		"a 256 MiB zstd window": {Zstd, runs(28, 1), "window of 268435456"},
	} {
		if _, err := decompress(c.src, Options{Codec: c.codec}); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got %v, want %q", name, err, c.cause)
		}
	}
	for _, c := range compressing {
		src := compress(data, Options{Codec: c})
		for _, n := range []int{0, 3, len(src) / 2, len(src) - 1} {
			if _, err := decompress(src[:n], Options{Codec: c}); err == nil {
				t.Errorf("%s: %d of %d bytes gave no error", c, n, len(src))
			}
		}
	}
	// Either checksum will do in magic 0.
	mustDecompress(t, "magic 0", compress(data, Options{Codec: LZ4}), Options{Codec: LZ4, Magic0: true}, data)
}

func FuzzReader(f *testing.F) {
	for i, c := range compressing {
		f.Add(compress(sample(300), Options{Codec: c}), uint8(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, choice uint8) {
		options := Options{Codec: compressing[choice%4], Magic0: choice&4 != 0}
		_, _ = decompress(data, options)
		mustDecompress(t, options.Codec.String(), compress(data, options), options, data)
	})
}
