package loginfo

import "errors"

// The reasons why a log is left without retention or compaction. Their texts are sent to "klamm status".
var (
	ErrNotAssigned = errors.New("the metadata has no such replica")
	ErrNameTaken   = errors.New("the metadata gives its name to a new topic, whose partition this broker cannot serve")
	ErrNoSettings  = errors.New("the metadata has no settings for its topic")
	ErrOldSettings = errors.New("the metadata is from a backup, and its settings for the topic would keep fewer records than those that were last in force")
)
