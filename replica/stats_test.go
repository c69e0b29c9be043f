package replica

import "testing"

func TestStatsTrackAnISRShrinkAndExpansion(t *testing.T) {
	runCluster(t, 3, func(c *cluster) {
		leader := c.elect(1, 2, 3)
		waitOutBackoffs()
		heal := c.isolate(2)
		leader.write("a b")
		advance(10 * maxLag)
		stats := leader.Stats()
		want(c, "shrinks", stats.ISRShrinks, 1)
		want(c, "under-replicated partitions", stats.UnderReplicated, 1)
		want(c, "the isolated follower's lag", stats.FollowerLag[2], leader.offsets().End)
		want(c, "the other's lag", stats.FollowerLag[3], 0)
		want(c, "whether the isolated follower has a fetch error", c.brokers[2].Stats().FetchErrors[orders] != nil, true)

		heal()
		advance(10 * maxLag)
		stats = leader.Stats()
		want(c, "expansions", stats.ISRExpands, 1)
		want(c, "under-replicated partitions", stats.UnderReplicated, 0)
		want(c, "the isolated follower's errors", len(c.brokers[2].Stats().FetchErrors), 0)
	})
}
