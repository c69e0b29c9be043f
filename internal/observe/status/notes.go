package status

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// notesTag is a tagged field of DescribeLogDirs. Empty in a request, it asks for
// Notes, which the response then has as JSON. Apache Kafka ignores it.
const notesTag = 10000

// BrokerDetails are what a broker knows that Kafka's responses have no field for.
type BrokerDetails struct {
	FullDirs []string `json:"fullDirs,omitempty"`
	// FailedDirs has each one's cause, by path.
	FailedDirs     map[string]string `json:"failedDirs,omitempty"`
	Damaged        []ReplicaError    `json:"damaged,omitempty"`
	FetchErrors    []ReplicaError    `json:"fetchErrors,omitempty"`
	ZooKeeperError string            `json:"zooKeeperError,omitempty"`
	Deletions      []Deletion        `json:"deletions,omitempty"`
}

// ReplicaError is what is wrong with one replica.
type ReplicaError struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Cause     string `json:"cause"`
}

// WantsDetails reports whether the response to req should have Notes.
func WantsDetails(req *kmsg.DescribeLogDirsRequest) bool {
	_, wanted := tagged(&req.UnknownTags)
	return wanted
}

// AddTo puts the notes into a response.
func (n BrokerDetails) AddTo(resp *kmsg.DescribeLogDirsResponse) {
	if encoded, err := json.Marshal(n); err == nil {
		resp.UnknownTags.Set(notesTag, encoded)
	}
}

// notesIn returns none if the broker sent none that can be read.
func notesIn(resp *kmsg.DescribeLogDirsResponse) BrokerDetails {
	var notes BrokerDetails
	if encoded, _ := tagged(&resp.UnknownTags); json.Unmarshal(encoded, &notes) != nil {
		return BrokerDetails{}
	}
	return notes
}

func tagged(tags *kmsg.Tags) (value []byte, found bool) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == notesTag {
			value, found = data, true
		}
	})
	return value, found
}

func (f *Facts) applyNotes(b *Broker, notes BrokerDetails) {
	b.ZooKeeperError = notes.ZooKeeperError
	for _, note := range notes.Damaged {
		if r := f.replica(note.Topic, note.Partition, b.ID); r != nil {
			r.Damage = note.Cause
		}
	}
	for _, note := range notes.FetchErrors {
		if r := f.replica(note.Topic, note.Partition, b.ID); r != nil {
			r.FetchError = note.Cause
		}
	}
	// Every broker reads the same list from ZooKeeper.
	if len(f.Deletions) == 0 {
		f.Deletions = append(f.Deletions, notes.Deletions...)
	}
}
