package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestAKeyWithoutContinuationsIsNotShown(t *testing.T) {
	static, warnings, err := loadFile(t, "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nhunter2+AA/B\nhunter2é==\nlog.dris=/x\n")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "warnings", len(warnings), 3)
	if shown := fmt.Sprint(warnings, NewLive(static).DescribeBroker(), static.Broker()); strings.Contains(shown, "hunter2") {
		t.Errorf("the key is in %s", shown)
	}
}
