package harness

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Resource is something that has settings.
type Resource struct {
	Type kmsg.ConfigResourceType
	Name string
}

// AllBrokers is the resource that holds the cluster-wide defaults.
var AllBrokers = Resource{Type: kmsg.ConfigResourceTypeBroker}

// OfTopic returns the resource of a topic.
func OfTopic(name string) Resource { return Resource{kmsg.ConfigResourceTypeTopic, name} }

// OfBroker returns the resource of one broker.
func OfBroker(b *Broker) Resource { return Resource{kmsg.ConfigResourceTypeBroker, fmt.Sprint(b.ID)} }

// AlterConfigs sends IncrementalAlterConfigs: "key=value" sets, and a bare key deletes.
func (b *Broker) AlterConfigs(of Resource, changes ...string) error {
	b.t.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: of.Type, ResourceName: of.Name}
	for _, change := range changes {
		key, value, set := strings.Cut(change, "=")
		config := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete}
		if set {
			config.Op, config.Value = kmsg.IncrementalAlterConfigOpSet, &value
		}
		resource.Configs = append(resource.Configs, config)
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	result := Request[*kmsg.IncrementalAlterConfigsResponse](b, req).Resources[0]
	return ErrorFor(result.ErrorCode, result.ErrorMessage)
}

// ReplaceConfigs sends the older AlterConfigs, which drops every setting it does not name.
func (b *Broker) ReplaceConfigs(of Resource, settings ...string) error {
	b.t.Helper()
	resource := kmsg.AlterConfigsRequestResource{ResourceType: of.Type, ResourceName: of.Name}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	req := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}
	result := Request[*kmsg.AlterConfigsResponse](b, req).Resources[0]
	return ErrorFor(result.ErrorCode, result.ErrorMessage)
}

// A Config is one setting as DescribeConfigs reports it.
type Config struct {
	Value    string
	Source   kmsg.ConfigSource
	Synonyms []string // "key=value", strongest first
}

// Configs returns this broker's description of a resource, by key.
func (b *Broker) Configs(of Resource) map[string]Config {
	b.t.Helper()
	resource := kmsg.DescribeConfigsRequestResource{ResourceType: of.Type, ResourceName: of.Name}
	req := &kmsg.DescribeConfigsRequest{IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{resource}}
	result := Request[*kmsg.DescribeConfigsResponse](b, req).Resources[0]
	Must(b.t, ErrorFor(result.ErrorCode, result.ErrorMessage))

	configs := map[string]Config{}
	for _, entry := range result.Configs {
		config := Config{Value: orEmpty(entry.Value), Source: entry.Source}
		for _, synonym := range entry.ConfigSynonyms {
			config.Synonyms = append(config.Synonyms, synonym.Name+"="+orEmpty(synonym.Value))
		}
		configs[entry.Name] = config
	}
	return configs
}

// AwaitConfig waits until this broker reports a value for a key.
func (b *Broker) AwaitConfig(of Resource, key, want string) {
	b.t.Helper()
	Await(b.t, fmt.Sprintf("%s on %v", key, b), func() error { return Same(b.Configs(of)[key].Value, want) })
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
