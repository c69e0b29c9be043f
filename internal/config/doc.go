// Package config knows every broker and topic setting: its type, default and
// valid values, and whether it is implemented, ignored with a warning, or
// refused. Load reads a broker's file into a Static. Live lays the dynamic
// settings over that, and hands out immutable, typed Broker and Topic values.
// Storing dynamic settings is package dynconfig's job.
//
// Live.mu is the only lock. Readers never take it, and change callbacks run
// after it is released.
package config
