package record

// Header is what can be known of a batch from its first bytes. The fields are
// as the methods of Batch describe them, with one exception: a compressed
// message of magic 0 or 1 hides its first offset and its count, so there
// BaseOffset equals LastOffset and Count is -1.
type Header struct {
	BaseOffset, LastOffset int64
	MaxTimestamp           int64
	ProducerID             int64
	Size                   int
	LeaderEpoch            int32
	BaseSequence           int32
	Count                  int32
	ProducerEpoch          int16
	Magic                  int8
	Codec                  Codec
	IsTransactional        bool
	IsControl              bool
}

// ParseHeader reads the header of the batch that starts with prefix, which
// needs HeaderSize bytes or the whole batch. Its errors are those of Next.
func ParseHeader(prefix []byte) (Header, error) {
	size, err := checkFraming(prefix)
	if err != nil {
		return Header{}, err
	}
	b := Batch(prefix)
	if len(prefix) < smallestBatch(b.Magic()) {
		return Header{}, ErrTruncated
	}
	h := b.Header()
	h.Size = size
	return h, nil
}

// AssumeMagic2 overwrites a magic that no format has, so that a tool can look
// at a damaged batch, and returns the magic that it found. The CRC of magic 2
// does not cover that byte, so it may be the only one wrong.
func AssumeMagic2(prefix []byte) (found int8, overwritten bool) {
	if len(prefix) <= magicAt || prefix[magicAt] <= 2 {
		return 0, false
	}
	found, prefix[magicAt] = int8(prefix[magicAt]), 2
	return found, true
}

// Header returns the batch's header.
func (b Batch) Header() Header {
	h := Header{
		BaseOffset:      b.int64At(offsetAt),
		LastOffset:      b.LastOffset(),
		MaxTimestamp:    b.MaxTimestamp(),
		ProducerID:      b.ProducerID(),
		Size:            len(b),
		LeaderEpoch:     b.LeaderEpoch(),
		BaseSequence:    b.BaseSequence(),
		Count:           -1,
		ProducerEpoch:   b.ProducerEpoch(),
		Magic:           b.Magic(),
		Codec:           b.Codec(),
		IsTransactional: b.IsTransactional(),
		IsControl:       b.IsControl(),
	}
	if !b.isWrapper() {
		h.Count = b.Count()
	}
	return h
}
