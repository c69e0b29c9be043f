package bench

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// bare is a server that only checks the CRC, appends, syncs if acks is all, and answers, or
// sends from its files: the practical limit for a broker on this machine.
const bare harness.Kind = "bare"

const bareAddrVariable = "KLAMM_BENCH_BARE_ADDR"

// bareServer is a process of its own, with a file in dir for each partition.
type bareServer struct {
	addr, dir string
	process   *testenv.Process
}

func startBare(b *testing.B) bareServer {
	self, err := os.Executable()
	harness.Must(b, err)
	addr, cmd := testenv.FreeAddr(b), exec.Command(self)
	cmd.Dir, cmd.Env = b.TempDir(), append(os.Environ(), bareAddrVariable+"="+addr)
	process := harness.Spawn(b, "the bare server", cmd)
	harness.Await(b, "the bare server to listen", func() error {
		conn, err := harness.Dial(addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return bareServer{addr, cmd.Dir, process}
}

func (s bareServer) stop(b *testing.B) {
	s.process.Kill()
	harness.Must(b, os.RemoveAll(s.dir))
}

func (s bareServer) load(w workload) load {
	return load{workload: w, topic: "bare", acks: harness.AcksLeader, leaders: []string{s.addr}}
}

type bareLog struct {
	file *os.File
	// All batches are alike, so these two lead from an offset to its position.
	size, batchBytes atomic.Int64
	syncs            groupSync
}

// groupSync runs one sync at a time. Those who ask during one share the next.
type groupSync struct {
	sync          func() error
	mu, syncingMu sync.Mutex
	next          func() error
}

// start returns a function that waits for a sync that begins later.
func (g *groupSync) start() (wait func() error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.next == nil {
		g.next = sync.OnceValue(g.run)
		go g.next() //nolint:errcheck // Those who wait get the error.
	}
	return g.next
}

func (g *groupSync) run() error {
	runtime.Gosched()
	g.syncingMu.Lock()
	defer g.syncingMu.Unlock()
	g.mu.Lock()
	g.next = nil
	g.mu.Unlock()
	return g.sync()
}

func (l *bareLog) append(batch record.Batch) error {
	if err := batch.CheckCRC(); err != nil {
		return err
	}
	bytes := int64(len(batch))
	position := l.size.Add(bytes) - bytes
	l.batchBytes.Store(bytes)
	binary.BigEndian.PutUint64(batch, uint64(position/bytes*(batch.LastOffset()-batch.BaseOffset()+1)))
	_, err := l.file.WriteAt(batch, position)
	return err
}

// sendBatches answers a fetchRequest, if largeBatches filled the logs.
func sendBatches(conn net.Conn, body []byte, logs []bareLog) error {
	req := kmsg.FetchRequest{Version: fetchVersion}
	if err := req.ReadFrom(body); err != nil {
		return err
	}
	asked := req.Topics[0].Partitions[0]
	log := &logs[asked.Partition]
	batchBytes := log.batchBytes.Load()
	position := asked.FetchOffset / int64(largeBatches.records) * batchBytes
	bytes := min(int64(asked.PartitionMaxBytes)/batchBytes*batchBytes, log.size.Load()-position)

	// The frame's length comes first, and that of the records last.
	resp := kmsg.FetchResponse{Version: fetchVersion, Topics: []kmsg.FetchResponseTopic{{Partitions: make([]kmsg.FetchResponseTopicPartition, 1)}}}
	head := resp.AppendTo(make([]byte, 8))
	binary.BigEndian.PutUint32(head, uint32(len(head)-4+int(bytes)))
	binary.BigEndian.PutUint32(head[len(head)-4:], uint32(bytes))
	if _, err := conn.Write(head); err != nil {
		return err
	}
	if _, err := log.file.Seek(position, io.SeekStart); err != nil {
		return err
	}
	_, err := io.CopyN(conn, log.file, bytes) // by sendfile
	return err
}

func serveBare(addr string) (err error) {
	logs := make([]bareLog, spreadWrites.partitions)
	for i := range logs {
		if logs[i].file, err = os.Create(fmt.Sprint(i)); err != nil {
			return err
		}
		logs[i].syncs.sync = logs[i].file.Sync
	}
	// As in Klamm, many files share a sync of the volume.
	volume := &groupSync{sync: func() error {
		unix.Sync()
		return logs[0].file.Sync()
	}}
	listener, err := net.Listen("tcp", addr)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go func() {
				defer conn.Close()
				_ = appendAndAnswer(conn, logs, volume) // the client reports a closed connection
			}()
		}
	}
	return err
}

// appendAndAnswer understands only the frames of produceFrame and fetchRequest.
func appendAndAnswer(conn net.Conn, logs []bareLog, volume *groupSync) error {
	in, out, buf := bufio.NewReaderSize(conn, 64<<10), bufio.NewWriter(conn), make([]byte, 1<<20)
	// The answer has no error, and is as long as a real one.
	success := binary.BigEndian.AppendUint32(nil, 54)
	success = append(success, make([]byte, 54)...)
	var syncs []func() error
	for {
		frame, err := readFrame(in, buf)
		if err != nil {
			return err
		}
		afterString := func(b []byte) []byte { return b[2+max(int16(binary.BigEndian.Uint16(b)), 0):] }
		afterClientID := afterString(frame[8:])
		if kmsg.Key(binary.BigEndian.Uint16(frame)) == kmsg.Fetch {
			if err := sendBatches(conn, afterClientID, logs); err != nil {
				return err
			}
			continue
		}
		atAcks := afterString(afterClientID)
		afterTopic := afterString(atAcks[2+4+4:])
		partition := binary.BigEndian.Uint32(afterTopic[4:])
		if err := logs[partition].append(afterTopic[12:]); err != nil {
			return err
		}
		switch {
		case harness.Acks(int16(binary.BigEndian.Uint16(atAcks))) != harness.AcksAll:
		case partition < partitions:
			syncs = append(syncs, logs[partition].syncs.start())
		default:
			syncs = append(syncs, volume.start())
		}
		if _, err := out.Write(success); err != nil {
			return err
		}
		if in.Buffered() > 0 {
			continue
		}
		for _, wait := range syncs {
			err = errors.Join(err, wait())
		}
		if syncs = syncs[:0]; err == nil {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
}
