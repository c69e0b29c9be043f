package record

// checkFast is the broker's hottest loop. It accepts the records at the start of
// data that are plainly valid, and returns the rest. It rejects nothing: at
// anything unusual it stops, and leaves that record to parseRecord and check,
// which define the rules. FuzzCheckFast tests that they agree.
func (v *validator) checkFast(data []byte, baseTimestamp int64, count int32) []byte {
	index, maxTimestamp := v.count, v.maxTimestamp
	at := 0
	for ; index < count; index++ {
		length, p := shortVarint(data, at)
		end := p + length>>1
		if length&1 != 0 || end > len(data) {
			break
		}
		body := data[:end]

		delta, p := shortVarint(body, p+1)
		timestamp := baseTimestamp + int64(delta>>1^-(delta&1))
		offset, p := shortVarint(body, p)
		key, p := shortVarint(body, p)
		if offset != int(index)<<1 || timestamp < v.earliest || timestamp > v.latest || key&1 != 0 && v.rules.RequireKeys {
			break
		}
		value, p := shortVarint(body, p+payloadSize(key))
		if p += payloadSize(value); p != end-1 || body[p] != 0 {
			if !headersAreValid(body, p) {
				break
			}
		}
		maxTimestamp = max(maxTimestamp, timestamp)
		at = end
	}
	v.count, v.maxTimestamp = index, maxTimestamp
	return data[at:]
}

// headersAreValid reports whether valid headers fill body from p on.
func headersAreValid(body []byte, p int) bool {
	count, p := shortVarint(body, p)
	if count&1 != 0 {
		return false
	}
	for ; count > 0 && p < len(body); count -= 2 {
		key, next := shortVarint(body, p)
		if key&1 != 0 {
			return false
		}
		value, next := shortVarint(body, next+key>>1)
		p = next + payloadSize(value)
	}
	return count == 0 && p == len(body)
}

// shortVarint reads a varint of up to three bytes, and leaves it in zigzag
// form: twice the value, or odd if that is negative. If there is none at p,
// next lies beyond data, and stays so through all later reads.
func shortVarint(data []byte, p int) (zigzag, next int) {
	if uint(p) < uint(len(data)) && data[p] < 0x80 {
		return int(data[p]), p + 1
	}
	for shift := uint(0); shift < 21 && uint(p) < uint(len(data)); shift += 7 {
		b := int(data[p])
		p++
		if zigzag |= b & 0x7f << (shift & 63); b < 0x80 {
			return zigzag, p
		}
	}
	return 0, len(data) + 1
}

// payloadSize returns the number of bytes that follow a length in zigzag form.
func payloadSize(zigzag int) int { return zigzag >> 1 & (zigzag&1 - 1) }
