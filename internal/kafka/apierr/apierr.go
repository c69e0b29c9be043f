// Package apierr pairs one of Kafka's error codes with a message that names the cause,
// so that an error reaches the response without a translation table. It holds only
// values, and takes no locks.
package apierr

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxMessageRunes keeps a message that quotes a client's text within the
// 16-bit length of a string on the wire.
const maxMessageRunes = 4096

type apiError struct {
	code  *kerr.Error
	cause error
}

func (e *apiError) Error() string   { return e.cause.Error() }
func (e *apiError) Unwrap() []error { return []error{e.code, e.cause} }

// New returns an error that matches code under errors.Is. The message is
// formatted as by fmt.Errorf.
func New(code *kerr.Error, format string, args ...any) error {
	return &apiError{code: code, cause: fmt.Errorf(format, args...)}
}

// Code returns the code to send for err: 0 for nil, the outermost code that it
// carries, and otherwise UNKNOWN_SERVER_ERROR.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	return kerr.UnknownServerError.Code
}

// Message returns the text for a response's nullable error message.
func Message(err error) *string {
	if err == nil {
		return nil
	}
	return new(fmt.Sprintf("%.*s", maxMessageRunes, err.Error()))
}
