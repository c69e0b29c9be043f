package clientcmd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// ReadJSONList reads a file such as {"version":1,"partitions":[...]}, and gives
// each entry of the named list to visit. Every error names its line.
func ReadJSONList[Entry any](out *Output, path, list string, visit func(FileLine, Entry) error) error {
	data, err := ReadText(path)
	if err != nil {
		return err
	}
	f := &jsonFile{out: out, data: data, decoder: json.NewDecoder(bytes.NewReader(data)), line: FileLine{path, 1}}
	shape := fmt.Sprintf(`{"version":1,%q:[...]}`, list)
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return f.at(max(syntax.Offset-1, 0)).Errorf("this is not valid JSON (%v); the file must hold %s and nothing else", syntax, shape)
	}
	// The syntax is valid, so the decoder cannot fail to find a token or a value.
	start := f.next()
	if token, _ := f.decoder.Token(); token != json.Delim('{') {
		return start.Errorf("the file must hold %s", shape)
	}
	entries := 0
	for f.decoder.More() {
		key, _ := f.decoder.Token()
		line := f.next()
		if key != list {
			if value := string(f.value()); key == "version" && value != "1" {
				return line.Errorf(`"version" is %s, but must be 1`, Printable(value))
			}
			continue
		}
		if token, _ := f.decoder.Token(); token != json.Delim('[') {
			return line.Errorf("%q must be a list, in [ and ]", list)
		}
		for ; f.decoder.More(); entries++ {
			if err := visitEntry(f, visit); err != nil {
				return err
			}
		}
		_, _ = f.decoder.Token()
	}
	if entries == 0 {
		return start.Errorf("there are no %s; the file must hold %s", list, shape)
	}
	return nil
}

// jsonFile walks valid JSON from front to back, counting lines.
type jsonFile struct {
	out     *Output
	data    []byte
	decoder *json.Decoder
	line    FileLine
	counted int64 // the offset up to which lines are counted
	warned  bool
}

func (f *jsonFile) at(offset int64) FileLine {
	f.line.Number += bytes.Count(f.data[f.counted:offset], []byte("\n"))
	f.counted = offset
	return f.line
}

// next returns where the next value starts.
func (f *jsonFile) next() FileLine {
	rest := bytes.TrimLeft(f.data[f.decoder.InputOffset():], " \t\n,:")
	return f.at(int64(len(f.data) - len(rest)))
}

func (f *jsonFile) value() json.RawMessage {
	var raw json.RawMessage
	_ = f.decoder.Decode(&raw)
	return raw
}

var kindNames = map[reflect.Kind]string{reflect.String: "text in quotes", reflect.Slice: "a list"}

func visitEntry[Entry any](f *jsonFile, visit func(FileLine, Entry) error) error {
	line, raw := f.next(), f.value()
	var entry Entry
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(raw, &entry)); ok {
		field := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]
		if field == "" {
			return line.Errorf("each entry must be an object, in { and }")
		}
		return f.at(f.counted+wrong.Offset-1).Errorf("%q has a JSON %s where %s belongs", field, wrong.Value, cmp.Or(kindNames[wrong.Type.Kind()], "a whole number"))
	}
	strict := json.NewDecoder(bytes.NewReader(raw))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(Entry)); err != nil && !f.warned {
		f.warned = true
		f.out.Warn("%v", line.Errorf("the %s is ignored", strings.TrimPrefix(err.Error(), "json: ")))
	}
	if err := visit(line, entry); err != nil {
		return line.Errorf("%w", err)
	}
	return nil
}

// PartitionEntry is the part of a file's entry that names a partition.
type PartitionEntry struct {
	Topic     *string `json:"topic"`
	Partition *int32  `json:"partition"`
}

func (e PartitionEntry) partitionEntry() PartitionEntry { return e }

// PartitionLines remembers where a file names each partition.
type PartitionLines map[topic.Partition]FileLine

// ReadPartitions is ReadJSONList for a list of "partitions", whose Entry embeds
// PartitionEntry. A duplicate is an error.
func ReadPartitions[Entry interface{ partitionEntry() PartitionEntry }](out *Output, path string, visit func(topic.Partition, Entry) error) (PartitionLines, error) {
	lines := PartitionLines{}
	return lines, ReadJSONList(out, path, "partitions", func(line FileLine, entry Entry) error {
		named := entry.partitionEntry()
		if named.Topic == nil || named.Partition == nil {
			return errors.New(`each entry needs a "topic" and a "partition"`)
		}
		tp := topic.Partition{Topic: *named.Topic, Index: *named.Partition}
		if err := topic.ValidateName(tp.Topic); err != nil {
			return err
		}
		if earlier, repeated := lines[tp]; repeated {
			return fmt.Errorf("%s is also on line %d; remove one of the two", tp, earlier.Number)
		}
		lines[tp] = line
		return visit(tp, entry)
	})
}

// WithLine prefixes an error with the line that names a partition, if there is one.
func (p PartitionLines) WithLine(tp topic.Partition, err error) error {
	if line, ok := p[tp]; ok && err != nil {
		return line.Errorf("%w", err)
	}
	return err
}
