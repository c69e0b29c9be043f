package protocol

import "github.com/twmb/franz-go/pkg/kmsg"

// Tag returns the value of a tagged field that kmsg does not know.
func Tag(tags *kmsg.Tags, key uint32) (value []byte, found bool) {
	if tags.Len() == 0 {
		return nil, false
	}
	tags.Each(func(k uint32, v []byte) {
		if k == key {
			value, found = v, true
		}
	})
	return value, found
}
