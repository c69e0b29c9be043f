package segment

import "github.com/klamm-mq/klamm/logstore/internal/files"

// LogFile returns the file of the batches, for a sync that several segments share.
func (s *Segment) LogFile() *files.Handle { return &s.log }
