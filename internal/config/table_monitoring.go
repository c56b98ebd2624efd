package config

// monitoringSettings are Klamm's own: the HTTP listener, metrics and the node's log.
var monitoringSettings = []setting{
	{name: "http.allowed.hosts", typ: typeList, def: "", state: honoured,
		help: "Further host names under which the console may be opened, such as a proxy's."},
	{name: "http.console", typ: typeString, def: "read-write", valid: oneOf("read-write", "read-only", "off"), state: honoured,
		help: "Whether the web console can change the cluster, only shows it, or is not served."},
	{name: "http.listener", typ: typeString, def: "localhost:9680", state: honoured,
		help: "Where metrics, health and the console are served, as host:port or https://host:port. Empty turns them off."},
	{name: "http.profiling", typ: typeBool, def: "false", state: honoured,
		help: "Whether Go's profiles are served under /debug/pprof/."},
	{name: "logging.format", typ: typeString, def: "text", valid: oneOf("text", "json"), state: honoured,
		help: "The form of the node's log on standard error."},
	{name: "logging.level", typ: typeString, def: "info", valid: oneOf("debug", "info", "warn", "error"), state: honoured,
		help: "The least severe messages that the node logs."},
	{name: "metrics.max.series", typ: typeInt, def: "1000", valid: atLeast(0), state: honoured,
		help: "The most series of one metric by topic or by group. The rest are summed as (other)."},
}
