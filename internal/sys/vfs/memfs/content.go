package memfs

import (
	"maps"
	"slices"
)

const pageSize = 4096

// content is a sparse file. A page may be short, the rest being zeros, and its
// bytes never change in place, so copies of a file share their pages. Only the
// original may grow into a page's spare capacity.
type content struct {
	size  int64
	pages map[int64][]byte
}

func (c content) clone() content {
	var copied content
	copied.copyFrom(c)
	return copied
}

func (c *content) copyFrom(original content) {
	if c.size = original.size; c.pages == nil {
		c.pages = make(map[int64][]byte, len(original.pages))
	}
	clear(c.pages)
	for index, page := range original.pages {
		c.pages[index] = slices.Clip(page)
	}
}

func (c content) allocated() int64 { return int64(len(c.pages)) * pageSize }

func (c content) readAt(p []byte, offset int64) int {
	p = p[:max(0, min(int64(len(p)), c.size-offset))]
	clear(p)
	for done := 0; done < len(p); {
		index, within := locate(offset + int64(done))
		if page := c.pages[index]; within < len(page) {
			copy(p[done:], page[within:])
		}
		done += pageSize - within
	}
	return len(p)
}

// fits returns how much of a write needs no more than room bytes of new pages.
func (c content) fits(length int, offset, room int64) int {
	for done := 0; done < length; {
		index, within := locate(offset + int64(done))
		if _, allocated := c.pages[index]; !allocated {
			if room -= pageSize; room < 0 {
				return done
			}
		}
		done += pageSize - within
	}
	return length
}

func (c *content) writeAt(p []byte, offset int64) {
	if c.pages == nil {
		c.pages = make(map[int64][]byte)
	}
	for len(p) > 0 {
		index, within := locate(offset)
		old, n := c.pages[index], min(len(p), pageSize-within)
		if within == len(old) {
			c.pages[index] = append(old, p[:n]...)
		} else {
			page := make([]byte, max(len(old), within+n))
			copy(page, old)
			copy(page[within:], p[:n])
			c.pages[index] = page
		}
		p, offset = p[n:], offset+int64(n)
		c.size = max(c.size, offset)
	}
}

func (c *content) truncate(size int64) {
	c.size = size
	maps.DeleteFunc(c.pages, func(index int64, _ []byte) bool { return index*pageSize >= size })
	if index, within := locate(size); len(c.pages[index]) > within {
		c.pages[index] = c.pages[index][:within:within]
	}
}

func locate(offset int64) (page int64, within int) { return offset / pageSize, int(offset % pageSize) }

// dataChange writes data at offset or, without data, truncates to offset.
type dataChange struct {
	offset int64
	data   []byte
}

func (c *content) apply(change dataChange) {
	if change.data == nil {
		c.truncate(change.offset)
	} else {
		c.writeAt(change.data, change.offset)
	}
}
