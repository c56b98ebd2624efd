package config

import (
	"maps"
	"net"
	"slices"
	"strings"
)

// environKey follows Kafka's container images: _ is a dot, __ an underscore and ___ a dash.
var environKey = strings.NewReplacer("___", "-", "__", "_", "_", ".")

// readVariables adds the settings of the variables that begin with prefix.
func readVariables(all map[string]given, environ []string, prefix string) {
	for _, variable := range environ {
		name, text, _ := strings.Cut(variable, "=")
		if rest, ok := strings.CutPrefix(name, prefix); ok && isSettingVariable(rest, text) {
			all[environKey.Replace(strings.ToLower(rest))] = given{text, name}
		}
	}
}

// isSettingVariable leaves out the variables that tell clients where to go, and those that Kubernetes sets in every
// container for a service named klamm or kafka.
func isSettingVariable(name, text string) bool {
	fromKubernetes := strings.HasPrefix(name, "SERVICE_") || strings.HasPrefix(name, "PORT_") ||
		name == "PORT" && strings.HasPrefix(text, "tcp://")
	return !strings.HasPrefix(name, "BOOTSTRAP_SERVER") && !fromKubernetes
}

// readImageVariables adds the settings that the images of Apache, Confluent (KAFKA_) and Bitnami (KAFKA_CFG_) take.
func readImageVariables(all map[string]given, environ []string) {
	readVariables(all, environ, "KAFKA_")
	maps.DeleteFunc(all, func(key string, _ given) bool { return strings.HasPrefix(key, "cfg.") })
	readVariables(all, environ, "KAFKA_CFG_")
	if advertised, ok := all["advertised.listeners"]; ok && all["listeners"].text == "" {
		all["listeners"] = given{onEveryInterface(advertised.text), advertised.origin} // as Confluent's image does
	}
	for _, variable := range environ {
		if text, ok := strings.CutPrefix(variable, "CLUSTER_ID="); ok {
			all[imageClusterID] = given{text, "CLUSTER_ID"}
		}
	}
	if bitnamis, ok := all["kraft.cluster.id"]; ok {
		all[imageClusterID] = bitnamis
		delete(all, "kraft.cluster.id")
	}
}

func onEveryInterface(listeners string) string {
	items := splitList(listeners)
	for i, item := range items {
		name, address, _ := strings.Cut(item, "://")
		if _, port, err := net.SplitHostPort(address); err == nil {
			items[i] = name + "://:" + port
		}
	}
	return strings.Join(items, ",")
}

// imageClusterID is no setting: the images pass it to `kafka-storage.sh format`.
const imageClusterID = "cluster.id"

// imageVariables passes over those of Kafka's images if none is a broker's: a developer's shell has the like for clients.
func (l *loader) imageVariables() error {
	var keys, names []string
	for _, key := range slices.Sorted(maps.Keys(l.given)) {
		if name := l.given[key].origin; strings.HasPrefix(name, "KAFKA_") && !strings.Contains(name, ":") || name == "CLUSTER_ID" { // a file's has a line
			keys, names = append(keys, key), append(names, name)
		}
	}
	if !slices.ContainsFunc(keys, isOfBroker) {
		maps.DeleteFunc(l.given, func(key string, _ given) bool { return slices.Contains(keys, key) })
		l.node.Notes = appendList(l.node.Notes, "these variables name no setting of a broker, and are ignored", names)
	} else if slices.Contains(keys, imageClusterID) {
		l.node.FormatWith = strings.TrimSpace(l.given[imageClusterID].text)
		delete(l.given, imageClusterID)
	}
	return nil
}

func isOfBroker(key string) bool {
	bare, _ := withoutListener(key)
	return brokerTable.byName[bare] != nil || key == "zookeeper.connect" || strings.HasPrefix(key, "advertised.")
}
