package cli

import (
	"slices"
	"strings"
)

// ignoredVariables and ignoredPrefixes name the KAFKA_ variables that configure the
// JVM, Kafka's scripts or logging, and not the broker. Kubernetes sets KAFKA_PORT and
// KAFKA_SERVICE_* for a service named kafka.
var (
	ignoredVariables = []string{"VERSION", "HOME", "OPTS", "DEBUG", "CLUSTER_ID"}
	ignoredPrefixes  = []string{"HEAP_", "JMX_", "JVM_", "GC_", "LOG4J_", "TOOLS_", "PORT", "SERVICE_"}
)

// Longest first, as the replacer tries them in this order.
var variableToSetting = strings.NewReplacer("___", "-", "__", "_", "_", ".")

// settingsFromEnv reads settings as Kafka's Docker image does: KAFKA_LOG_DIRS
// stands for log.dirs.
func settingsFromEnv(environment []string) map[string]string {
	settings := make(map[string]string)
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		name, hasKafkaPrefix := strings.CutPrefix(name, "KAFKA_")
		hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if hasKafkaPrefix && !slices.Contains(ignoredVariables, name) && !slices.ContainsFunc(ignoredPrefixes, hasPrefix) {
			settings[variableToSetting.Replace(strings.ToLower(name))] = value
		}
	}
	return settings
}
