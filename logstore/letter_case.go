package logstore

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// A disk that ignores letter case, as macOS's does, has one directory for Orders-0 and
// orders-0. No other two partitions can share one: their names are ASCII, and end in a digit.

// IgnoresCase reports whether a log directory is on a disk that ignores letter case.
func (s *Store) IgnoresCase() bool { return slices.ContainsFunc(s.liveDirs(), (*logDir).ignoresCase) }

// ignoresCase looks for the lock file in capitals. In doubt, it says yes.
func (d *logDir) ignoresCase() bool {
	_, err := d.store.fs.Stat(d.files.Path(strings.ToUpper(logfile.LockFile)))
	return !errors.Is(err, fs.ErrNotExist)
}

// foldCase gives the same value for the partitions that may share a directory.
func foldCase(partition topic.Partition) topic.Partition {
	return topic.Partition{Topic: strings.ToLower(partition.Topic), Index: partition.Index}
}

// checkCase refuses to put a partition in one of dirs if it could get another topic's
// directory there. It needs the partition's lock, which the other shares.
func (s *Store) checkCase(partition topic.Partition, dirs ...*logDir) error {
	at := slices.IndexFunc(dirs, (*logDir).ignoresCase)
	if at < 0 {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	other, found := findOtherCase(s.logs, partition)
	if !found {
		other, found = findOtherCase(s.offline, partition)
	}
	if !found {
		return nil
	}
	return apierr.New(kerr.KafkaStorageError, "%s cannot be stored beside %s, since the disk of %s ignores letter case", partition, other, dirs[at].path)
}

func findOtherCase[V any](held map[topic.Partition]V, partition topic.Partition) (topic.Partition, bool) {
	for other := range held {
		if other.Index == partition.Index && other != partition && strings.EqualFold(other.Topic, partition.Topic) {
			return other, true
		}
	}
	return topic.Partition{}, false
}
