package bench

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/klamm-mq/klamm/internal/record"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// bare is a server that only checks the CRC, appends and answers: the practical
// limit for a broker on this machine.
const bare harness.Kind = "bare"

const bareAddrVariable = "KLAMM_BENCH_BARE_ADDR"

// startBare runs the bare server as a process of its own.
func startBare(b *testing.B) (addr string, server processes, stop func()) {
	self, err := os.Executable()
	harness.Must(b, err)
	addr, cmd := harness.FreeAddr(b), exec.Command(self)
	cmd.Dir, cmd.Env = b.TempDir(), append(os.Environ(), bareAddrVariable+"="+addr)
	process := harness.Spawn(b, "the bare server", cmd)
	harness.Await(b, "the bare server to listen", func() error {
		conn, err := harness.Dial(addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return addr, processes{process.Pid()}, func() {
		process.Kill()
		harness.Must(b, os.RemoveAll(cmd.Dir))
	}
}

type bareLog struct {
	file *os.File
	size atomic.Int64
}

func serveBare(addr string) (err error) {
	logs := make([]bareLog, partitions)
	for i := range logs {
		if logs[i].file, err = os.Create(fmt.Sprint(i)); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", addr)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go func() {
				defer conn.Close()
				_ = appendAndAnswer(conn, logs) // the client reports a closed connection
			}()
		}
	}
	return err
}

// appendAndAnswer understands only the frames of produceFrame.
func appendAndAnswer(conn net.Conn, logs []bareLog) error {
	in, out, room := bufio.NewReaderSize(conn, 64<<10), bufio.NewWriter(conn), make([]byte, 1<<20)
	// The answer has no error, and is as long as a real one.
	success := binary.BigEndian.AppendUint32(nil, 54)
	success = append(success, make([]byte, 54)...)
	for {
		frame, err := readFrame(in, room)
		if err != nil {
			return err
		}
		afterString := func(b []byte) []byte { return b[2+max(int16(binary.BigEndian.Uint16(b)), 0):] }
		afterClientID := afterString(frame[8:])
		afterTopic := afterString(afterString(afterClientID)[2+4+4:])
		log, batch := &logs[binary.BigEndian.Uint32(afterTopic[4:])], record.Batch(afterTopic[12:])
		if err := batch.CheckCRC(); err != nil {
			return err
		}
		if _, err := log.file.WriteAt(batch, log.size.Add(int64(len(batch)))-int64(len(batch))); err != nil {
			return err
		}
		if _, err := out.Write(success); err != nil {
			return err
		}
		if in.Buffered() == 0 {
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
}
