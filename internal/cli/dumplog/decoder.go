package dumplog

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/record"
)

// decoder turns a record's key and value into what is printed.
type decoder func(record.Record) (keyValue, error)

type keyValue struct {
	Key   field `json:"key"`
	Value field `json:"value"`
}

// field is a key or a value. The zero field is null.
type field struct {
	text       []byte          // for the text layouts
	structured json.RawMessage // for JSON Lines, if the decoder has a structured form
}

func (f field) MarshalJSON() ([]byte, error) {
	if f.structured != nil {
		return f.structured, nil
	}
	return clientcmd.JSONBytes(f.text).MarshalJSON()
}

var tombstone = field{text: []byte("<DELETE>"), structured: json.RawMessage("null")}

func toJSON[T any](value T) json.RawMessage { return json.RawMessage(clientcmd.Marshal(value)) }

func jsonField(encoded json.RawMessage) field { return field{text: encoded, structured: encoded} }

const classNames = "StringDecoder, IntegerDecoder, LongDecoder or DefaultDecoder (hex)"

// classDecoder stands in for the decoder classes that come with Kafka.
func classDecoder(keyClass, valueClass string) (decoder, error) {
	decodeKey, err := fieldDecoder(keyClass)
	if err != nil {
		return nil, err
	}
	decodeValue, err := fieldDecoder(valueClass)
	if err != nil {
		return nil, err
	}
	return func(r record.Record) (kv keyValue, err error) {
		if r.Key != nil {
			kv.Key, err = decodeKey(r.Key)
		}
		if r.Value != nil && err == nil {
			kv.Value, err = decodeValue(r.Value)
		}
		return kv, err
	}, nil
}

func fieldDecoder(class string) (func([]byte) (field, error), error) {
	switch strings.TrimPrefix(strings.TrimPrefix(class, "org.apache.kafka.tools.api."), "kafka.serializer.") {
	case "", "StringDecoder":
		return func(data []byte) (field, error) { return field{text: data}, nil }, nil
	case "DefaultDecoder":
		return func(data []byte) (field, error) { return field{text: hex.AppendEncode([]byte{}, data)}, nil }, nil
	case "IntegerDecoder":
		return decodeNumber[int32], nil
	case "LongDecoder":
		return decodeNumber[int64], nil
	}
	return nil, fmt.Errorf("cannot load the Java class %q: the decoders are %s", class, classNames)
}

func decodeNumber[T int32 | int64](data []byte) (field, error) {
	var number T
	if _, err := binary.Decode(data, binary.BigEndian, &number); err != nil {
		return field{}, fmt.Errorf("%d bytes are too few for an %T", len(data), number)
	}
	return jsonField(strconv.AppendInt(nil, int64(number), 10)), nil
}

// appendUTF8 replaces each invalid sequence with one U+FFFD, as Java does.
func appendUTF8(dst, text []byte) []byte {
	if utf8.Valid(text) {
		return append(dst, text...)
	}
	// Java also counts an encoded surrogate as one sequence, where the decoder sees
	// three. Each is overwritten with as many of U+FFFD's bytes as it has.
	text = bytes.Clone(text)
	for i := range len(text) - 1 {
		if text[i] == 0xed && text[i+1]&0xe0 == 0xa0 {
			copy(text[i:], "\ufffd"[:2])
			if i+2 < len(text) && !utf8.RuneStart(text[i+2]) {
				copy(text[i:], "\ufffd")
			}
		}
	}
	dst, _, _ = transform.Append(unicode.UTF8.NewDecoder(), dst, text) // it replaces, and never fails
	return dst
}
