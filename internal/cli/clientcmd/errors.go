package clientcmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// responseError is a response's error code, and the broker's error message if any.
type responseError struct {
	code    *kerr.Error
	message string
}

func (r *responseError) Unwrap() error { return r.code }

func (r *responseError) Error() string {
	if r.message == "" {
		return r.code.Error()
	}
	return Printable(strings.Join(strings.Fields(r.message), " "))
}

// ResponseError returns the error for a response's code and message, or nil for code 0.
// The message may be nil.
func ResponseError(code int16, message *string) error {
	if message == nil {
		message = new("")
	}
	return WithMessage(kerr.ErrorForCode(code), *message)
}

// WithMessage is ResponseError for the error and message that kadm returns.
func WithMessage(err error, message string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return &responseError{code, message}
	}
	return err
}

// advice says what to do about errors that any command can get.
var advice = map[*kerr.Error]string{
	kerr.TopicAuthorizationFailed:     adviceACLs,
	kerr.GroupAuthorizationFailed:     adviceACLs,
	kerr.ClusterAuthorizationFailed:   adviceACLs,
	kerr.SecurityDisabled:             "set authorizer.class.name on the brokers to use ACLs",
	kerr.RequestTimedOut:              "the change may still take effect, so check before you repeat it",
	kerr.NotController:                "a controller election is in progress, so try again in a moment",
	kerr.CoordinatorNotAvailable:      adviceOffline,
	kerr.LeaderNotAvailable:           adviceOffline,
	kerr.NotEnoughReplicas:            adviceUnderMinISR,
	kerr.NotEnoughReplicasAfterAppend: adviceUnderMinISR,
	kerr.InvalidReplicationFactor:     "ask for fewer replicas, or start more brokers",
	kerr.TopicDeletionDisabled:        "set delete.topic.enable=true on the brokers",
	kerr.MessageTooLarge:              "raise the topic's max.message.bytes and the producer's max.request.size",
	kerr.NonEmptyGroup:                "stop the group's consumers first",
	kerr.GroupSubscribedToTopic:       "stop the group's consumers first",
}

const (
	adviceACLs        = "log in as an authorized user, or grant access with 'klamm acls --add'"
	adviceOffline     = "see which brokers are missing with 'klamm topics --describe --unavailable-partitions'"
	adviceUnderMinISR = "see which replicas are missing with 'klamm topics --describe --under-min-isr-partitions'"
)

// AddAdvice appends what to do next to an error, if that is known. Each of several
// joined errors gets its own advice.
func AddAdvice(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && strings.Contains(err.Error(), "\n") {
		var each []error
		for _, one := range joined.Unwrap() {
			each = append(each, AddAdvice(one))
		}
		return errors.Join(each...)
	}
	var next string
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		next = advice[code]
	} else if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		next = "check that this broker is running, and that its advertised.listeners can be reached from here"
	} else if errors.Is(err, kgo.ErrRecordTimeout) || errors.Is(err, kgo.ErrRecordRetries) {
		next = adviceOffline
	} else if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	if next == "" {
		return err
	}
	return fmt.Errorf("%s; %s", strings.TrimSuffix(err.Error(), "."), next)
}

// ExitCode is the error of a command that has already printed what went wrong.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }
