package status

import (
	"fmt"
	"slices"
)

func (d *diagnosis) reportOffline(t *Topic, p *Partition) {
	live := p.brokersWhere(func(r Replica) bool {
		_, unusable := d.whyUnusable(r)
		return !unusable
	})
	c, stuck := d.whyOffline(p)
	switch {
	case !stuck:
	case len(live) > 0 && t.UncleanElection:
		c.waitsFor, stuck = "the controller to elect from "+formatBrokers(live)+", as unclean.leader.election.enable allows", false
	case len(live) > 0:
		c.waitsFor += ". An unclean election would let the best copy on " + formatBrokers(live) + " lead, and lose the records missing there"
	case slices.ContainsFunc(p.Replicas, hasLoss):
		// Only Kafka's controller takes such a replica as offline.
		c.waitsFor += ". To go on without the records, set unclean.leader.election.enable=true for the topic, and restart that broker"
	}
	f := d.reportPartition(symptom{Critical, OfflinePartition, "offline", c}, idOf(t, p).String()+describeLogs(p))
	if !stuck || len(live) == 0 || f.Count > maxExamples+1 {
		return
	}
	partitions := fmt.Sprintf("--topic %s --partition %d", t.Name, p.Index)
	if f.Count > maxExamples {
		partitions = "--all-topic-partitions"
	}
	f.AcceptLoss = append(f.AcceptLoss, fmt.Sprintf("klamm leader-election --bootstrap-server %s --election-type unclean %s", d.broker(live[0]).Address, partitions))
}

func hasLoss(r Replica) bool { return r.Log != nil && r.Log.Loss != "" }

// whyOffline also reports whether the controller will go on waiting.
func (d *diagnosis) whyOffline(p *Partition) (_ cause, stuck bool) {
	isr := p.brokersWhere(inSync)
	if len(isr) == 0 {
		isr = p.brokersWhere(outOfSync) // It has never had a leader, so any replica will do.
	}
	if slices.ContainsFunc(p.Replicas, func(r Replica) bool { return hasLoss(r) && r.InSync }) {
		return d.whyInDoubt(p), true
	}
	var causes []cause
	for _, id := range isr {
		c, unusable := d.whyUnusable(*p.replica(id))
		if !unusable {
			return cause{fmt.Sprintf("broker %d can lead, but has not been elected", id), "the controller to elect it", true}, false
		}
		causes = append(causes, c)
	}
	c := combine(causes, needsAny)
	c.why = "no in-sync replica can serve: " + c.why
	return c, true
}

// whyInDoubt explains a partition that waits for a copy known to have every acknowledged record.
func (d *diagnosis) whyInDoubt(p *Partition) cause {
	var losses, absent []cause
	for _, id := range p.brokersWhere(func(Replica) bool { return true }) {
		r := *p.replica(id)
		if hasLoss(r) {
			losses = append(losses, cause{why: fmt.Sprintf("broker %d %s", id, r.Log.Loss)})
		} else if c, unusable := d.whyUnusable(r); unusable {
			absent = append(absent, c)
		}
	}
	why := combine(losses, "").why
	if len(absent) == 0 {
		return cause{
			why + "; acknowledged records may be lost, since no live replica is known to have them all",
			"the right log directory or metadata to be put back, or for you to accept the loss", true,
		}
	}
	c := combine(absent, needsAll)
	c.why = why + "; a better copy may exist, but " + c.why
	c.waitsFor += ", so that the copies can be compared"
	return c
}

func describeLogs(p *Partition) (text string) {
	for _, r := range p.Replicas {
		if r.Log != nil && r.Log.FormerEnd > r.Log.End {
			text += fmt.Sprintf("; broker %d had %s, and has %d", r.Broker, count(r.Log.FormerEnd, "offset"), r.Log.End)
		}
		if r.Log != nil && r.Log.Best {
			text += fmt.Sprintf("; the best copy, on broker %d, ends at offset %d", r.Broker, r.Log.End)
		}
	}
	if text == "" {
		return ""
	}
	return " (" + text[len("; "):] + ")"
}
