package config

import "testing"

func TestAnyFlushSettingGivesBackKafkasBehaviour(t *testing.T) {
	expect(t, "by default", NewLive(mustLoad(t)).Topic("t").SyncAcks, true)
	expect(t, "with a scheduler interval alone", NewLive(mustLoad(t, "log.flush.scheduler.interval.ms=100")).Topic("t").SyncAcks, true)
	for _, value := range []string{"=1", "=" + maxLong} {
		for ofTopic, ofBroker := range map[string]string{"flush.messages": "log.flush.interval.messages", "flush.ms": "log.flush.interval.ms"} {
			expect(t, ofBroker+value, NewLive(mustLoad(t, ofBroker+value)).Topic("t").SyncAcks, false)

			l := NewLive(mustLoad(t))
			setTopic(l, "t", stored(ofTopic+value))
			setTopic(l, "u", stored("segment.bytes=100"))
			expect(t, ofTopic+value, l.Topic("t").SyncAcks, false)
			for _, scope := range []Scope{ScopeBroker, ScopeCluster} {
				expect(t, "another topic", l.Topic("u").SyncAcks, true)
				l.SetBroker(scope, stored(ofBroker+value))
				expect(t, "dynamic "+ofBroker+value, l.Topic("u").SyncAcks, false)
				l.SetBroker(scope, Stored{})
			}
		}
	}
}
