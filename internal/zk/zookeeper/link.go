package zookeeper

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/go-zookeeper/zk"
)

// Facts of ZooKeeper's protocol. A frame is an int32 length and that many bytes.
const (
	minHandshakeBytes = 20
	maxHandshakeBytes = 256
	// An answer begins with an int32 request id, an int64 zxid and an int32 error.
	answerHeaderBytes = 16
	// A read begins with an int32 request id, an int32 operation and the int32
	// length of its path. After the path comes a byte: whether to set a watch.
	readHeaderBytes = 12
	// codeNothing is an error that no server sends. The library calls it zk.ErrNothing.
	codeNothing = -117
)

// keptBufferBytes is the most that a link holds on to between frames.
const keptBufferBytes = 64 << 10

// link is one TCP connection as the library sees it. It passes on only whole
// frames of a sane length, because the library allocates or panics on whatever
// length it reads, and it keeps one deadline over the whole handshake.
type link struct {
	net.Conn
	maxAnswerBytes int
	security       Security
	broken         func(cause error) // is told why the link ended

	established bool
	frames      bytes.Buffer // read, and not yet passed on
	err         error        // follows frames
}

func (l *link) Read(p []byte) (int, error) {
	if l.frames.Len() == 0 && l.err == nil {
		if l.frames.Cap() > keptBufferBytes {
			l.frames = bytes.Buffer{}
		}
		if l.err = l.readFrame(); l.err != nil {
			l.frames.Reset()
			l.end()
		}
	}
	if l.frames.Len() > 0 {
		return l.frames.Read(p)
	}
	return 0, l.err
}

func (l *link) end() {
	if l.established {
		l.broken(l.err)
	} else {
		l.broken(fmt.Errorf("%s %w", l.RemoteAddr(), explainHandshake(l.err)))
	}
}

var (
	errNotZooKeeper = errors.New("does not speak ZooKeeper's protocol")
	errSilent       = errors.New("accepts connections but does not answer")
)

func explainHandshake(err error) error {
	switch {
	case errors.Is(err, errNotZooKeeper), errors.Is(err, errLogin):
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	default:
		return fmt.Errorf("hung up without granting a session: it may have no quorum, need TLS, or not be ZooKeeper (%w)", err)
	}
}

func (l *link) readFrame() error {
	if err := l.take(4); err != nil {
		return err
	}
	size := int(int32(binary.BigEndian.Uint32(l.frames.Bytes())))
	switch {
	case !l.established:
		return l.readHandshake(size)
	case size < answerHeaderBytes:
		return errNotZooKeeper
	case size > l.maxAnswerBytes:
		return l.skipAnswer(size)
	default:
		return l.take(size)
	}
}

func (l *link) readHandshake(size int) error {
	if size < minHandshakeBytes || size > maxHandshakeBytes {
		return errNotZooKeeper
	}
	if err := l.take(size); err != nil {
		return err
	}
	// After the length come an int32 version, an int32 timeout and an int64
	// session id. The library panics on a session with no time to ping in.
	frame := l.frames.Bytes()
	if int32(binary.BigEndian.Uint32(frame[8:])) <= 0 && binary.BigEndian.Uint64(frame[12:]) != 0 {
		return errNotZooKeeper
	}
	if hasSession := binary.BigEndian.Uint64(frame[12:]) != 0; hasSession {
		if err := l.security.logIn(l.Conn); err != nil {
			return err
		}
	}
	l.established = true
	return l.SetDeadline(time.Time{})
}

// skipAnswer turns an answer that is too large into an error for its call
// alone. Dropping the connection would fail the others, and invite a retry.
func (l *link) skipAnswer(size int) error {
	l.frames.Reset()
	l.putInt32(answerHeaderBytes)
	const idAndZxid = 12
	if err := l.take(idAndZxid); err != nil {
		return err
	}
	l.putInt32(codeNothing)
	_, err := io.CopyN(io.Discard, l.Conn, int64(size-idAndZxid))
	return err
}

func (l *link) take(n int) error {
	l.frames.Grow(n)
	room := l.frames.AvailableBuffer()[:n]
	_, err := io.ReadFull(l.Conn, room)
	l.frames.Write(room)
	return err
}

func (l *link) putInt32(v int32) {
	l.frames.Write(binary.BigEndian.AppendUint32(l.frames.AvailableBuffer(), uint32(v)))
}

// Write hides the network's own errors, which the library would hand to the
// caller as if they were ZooKeeper's answer.
func (l *link) Write(p []byte) (int, error) {
	if _, err := l.Conn.Write(unmark(p)); err != nil {
		return 0, zk.ErrConnectionClosed
	}
	return len(p), nil
}

// watchMark, at the end of a read's path, has the link ask for a watch. The
// library must not know of watches: it restores them on each connection with a
// data race, and in a way that can lose changes. No real path can end in the
// mark, which is random and never leaves the process.
var watchMark = rand.Text()

// unmark turns a marked read into one that sets a watch, and leaves other frames alone.
func unmark(frame []byte) []byte {
	head, marked := bytes.CutSuffix(frame, []byte(watchMark+"\x00"))
	if !marked {
		return frame
	}
	read := append(bytes.Clone(head), 1)
	binary.BigEndian.PutUint32(read, uint32(len(read)-4))
	binary.BigEndian.PutUint32(read[readHeaderBytes:], uint32(len(head)-4-readHeaderBytes))
	return read
}

func (l *link) SetReadDeadline(t time.Time) error {
	if !l.established {
		return nil
	}
	return l.Conn.SetReadDeadline(t)
}

func (l *link) SetWriteDeadline(t time.Time) error {
	if !l.established {
		return nil
	}
	return l.Conn.SetWriteDeadline(t)
}
