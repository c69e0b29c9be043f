package soak

import (
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
