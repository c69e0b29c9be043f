package config

import "context"

// Store is where a cluster keeps one kind of dynamic settings, such as those of
// topics or of users. Its errors carry Kafka's codes where one applies.
type Store[K comparable] interface {
	// Update stores what edit makes of the settings under key. It calls edit
	// again if another writer came first, or the outcome of a write is unknown.
	Update(ctx context.Context, key K, edit Edit) error
	// Refresh puts in force on this broker every completed write to keys.
	Refresh(ctx context.Context, keys ...K) error
	// CatchUp does so for every change that has been announced.
	CatchUp(ctx context.Context) error
}

// Edit returns the settings to store, or nil to write nothing. It may change and
// return stored, which is nil if the settings cannot be read.
type Edit func(stored map[string]string, unreadable error) (map[string]string, error)
