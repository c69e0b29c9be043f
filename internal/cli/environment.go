package cli

import (
	"slices"
	"strings"
)

// notSettings are the KAFKA_ variables that configure a JVM, its scripts or its
// logging. So do those that begin with one of notSettingPrefixes; Kubernetes
// sets the last two for a service named kafka.
var (
	notSettings        = []string{"VERSION", "HOME", "OPTS", "DEBUG", "CLUSTER_ID"}
	notSettingPrefixes = []string{"HEAP_", "JMX_", "JVM_", "GC_", "LOG4J_", "TOOLS_", "PORT", "SERVICE_"}
)

// Longest first, as the replacer tries them in this order.
var environmentSpelling = strings.NewReplacer("___", "-", "__", "_", "_", ".")

// settingsFrom reads settings as Kafka's Docker image does: KAFKA_LOG_DIRS
// stands for log.dirs.
func settingsFrom(environment []string) map[string]string {
	settings := make(map[string]string)
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		name, isKafkas := strings.CutPrefix(name, "KAFKA_")
		hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if isKafkas && !slices.Contains(notSettings, name) && !slices.ContainsFunc(notSettingPrefixes, hasPrefix) {
			settings[environmentSpelling.Replace(strings.ToLower(name))] = value
		}
	}
	return settings
}
