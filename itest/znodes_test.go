package itest

import (
	"regexp"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestZkCliShowsBrokersControllerAndPartitionState(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: 3, OwnZooKeeper: true})
	c.CreateTopic(harness.NewTopic{Name: "first", Assignment: "0,1,2 1,2,0 2,0,1"})
	load := c.StartLoad("first")
	zkCli := func(command, path string) string { return c.ZooKeeper.CLI(t, command, path) }
	const state = "/kafka/brokers/topics/first/partitions/0/state"

	harness.Equal(t, "the ids", zkCli("ls", "/kafka/brokers/ids"), "[0, 1, 2]")
	controller := zkCli("get", "/kafka/controller")
	form := `^\{"version":1,"brokerid":0,"timestamp":"\d{13}"\}$`
	if c.Brokers[0].Kind == harness.Kafka {
		form = `^\{"version":2,"brokerid":0,"timestamp":"\d{13}","kraftControllerEpoch":-1\}$`
	}
	if !regexp.MustCompile(form).MatchString(controller) {
		t.Errorf("/controller holds %s, want the form %s", controller, form)
	}
	harness.Equal(t, "the state", zkCli("get", state), `{"controller_epoch":1,"leader":0,"version":1,"leader_epoch":0,"isr":[0,1,2]}`)

	c.Brokers[2].Stop()
	c.AwaitBrokers()
	harness.Equal(t, "the ids", zkCli("ls", "/kafka/brokers/ids"), "[0, 1]")
	harness.Equal(t, "/controller", zkCli("get", "/kafka/controller"), controller)
	harness.Equal(t, "the state", zkCli("get", state), `{"controller_epoch":1,"leader":0,"version":1,"leader_epoch":1,"isr":[0,1]}`)

	load.AwaitProgress()
	load.Verify()
	harness.Equal(t, "the top level", c.Znodes.Children(""), []string{
		"admin", "brokers", "cluster", "config", "consumers", "controller", "controller_epoch", "feature",
		"isr_change_notification", "latest_producer_id_block", "log_dir_event_notification",
	})
}

func TestAnUnparsableZnodeIsReportedAndStopsOnlyItsOwnTopic(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "one such znode stops its controller")
	c := harness.Start(t, harness.Options{Brokers: 3})
	edited := map[string]string{
		"bad-assignment": "/brokers/topics/bad-assignment",
		"bad-state":      "/brokers/topics/bad-state/partitions/0/state",
		"bad-config":     "/config/topics/bad-config",
	}
	c.CreateTopic(harness.NewTopic{Name: "healthy", Assignment: "0,1,2 1,2,0"})
	load := c.StartLoad("healthy")
	originals := map[string]string{}
	for topic, path := range edited {
		c.CreateTopic(harness.NewTopic{Name: topic, Assignment: "1,2,0"})
		c.Brokers[1].Write(topic, harness.AcksAll, "kept")
		originals[path], _ = c.Znodes.Get(path)
		c.Znodes.Put(path, `{"version":1,"oops`)
	}

	// A new controller and a starting broker read everything afresh.
	c.Brokers[0].Stop()
	controller := c.Controller()
	controller.AwaitOutput(edited["bad-assignment"])
	controller.AwaitOutput(edited["bad-state"])
	c.Brokers[0].Start()
	c.Brokers[0].AwaitOutput(edited["bad-config"])

	c.AwaitStates("healthy", "1: 1,2,0", "1: 1,2,0")
	c.CreateTopic(harness.NewTopic{Name: "newer", Partitions: 3, Replicas: 3})
	load.AwaitProgress()
	load.Verify()

	for path, original := range originals {
		data, _ := c.Znodes.Get(path)
		harness.Equal(t, path, data, `{"version":1,"oops`)
		c.Znodes.Put(path, original)
	}
	c.Znodes.Delete("/controller")
	for topic := range edited {
		c.AwaitInSync(topic)
		c.AwaitIdentical(topic)
		c.Brokers[1].AwaitValues(harness.Fetch{Topic: topic}, "kept")
	}
}
