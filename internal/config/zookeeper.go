package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// zooKeeperTuning are the keys that only tune a ZooKeeper. So do those under admin., autopurge. and metricsProvider.
var zooKeeperTuning = strings.Fields(`
	4lw.commands.whitelist clientPortListenBacklog cnxTimeout electionAlg electionPortBindRetry forceSync globalOutstandingLimit
	initLimit jute.maxbuffer leaderServes localSessionsEnabled localSessionsUpgradingEnabled maxClientCnxns maxCnxns
	maxSessionTimeout minSessionTimeout preAllocSize reconfigEnabled serverCnxnFactory snapCount snapshot.trust.empty
	standaloneEnabled syncEnabled syncLimit tcpKeepAlive tickTime connectToLearnerMasterLimit`)

var (
	zooKeeperKeys     = []string{"dataDir", "dataLogDir", "clientPort", "clientPortAddress", "quorumListenOnAllIPs", "peerType"}
	zooKeeperPrefixes = regexp.MustCompile(`^(admin|autopurge|metricsProvider)\.`)
	zooKeeperSecurity = regexp.MustCompile(`(?i)^(ssl|secureClientPort|authProvider|kerberos\.|jaasLogin|quorum\.auth|enforce\.auth|(client\.)?portUnification)|requireClient|superDigest|superUser`)
	zooKeeperQuorums  = regexp.MustCompile(`^(group\.\d+|weight\.\d+|dynamicConfigFile|oraclePath)$`)
	// host:port:port[:role][;[host:]port]
	zooKeeperServer = regexp.MustCompile(`^(\[[^\]]+\]|[^:;|\s]+):(\d+)(?::\d+)?(?::(participant|observer))?\s*(?:;\s*(?:(\S+):)?(\d+))?$`)
)

// LoadZooKeeper reads a zookeeper.properties as the settings of a node that is only a controller. Klamm's own keys
// may stand among ZooKeeper's.
func LoadZooKeeper(sources Sources) (*Node, error) {
	sources.Environ = nil // it is meant for the broker, which is often started from the same shell
	all, err := sources.read()
	if err != nil {
		return nil, err
	}
	z := &zooKeeperLoader{loader: loader{given: all, node: &Node{}}, file: sources.File, made: map[string]given{}}
	for _, step := range []func() error{z.sortKeys, z.directory, z.ensemble, z.clientPort} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	node, err := load(z.made)
	if err == nil {
		node.Warnings, node.Notes = append(z.node.Warnings, node.Warnings...), append(z.node.Notes, node.Notes...)
	}
	return node, err
}

// zooKeeperLoader makes Klamm's keys from ZooKeeper's.
type zooKeeperLoader struct {
	loader
	file        string
	made        map[string]given
	servers     []string // the server.N keys
	peerAddress string   // where this member of an ensemble listens for the others
}

func (z *zooKeeperLoader) text(key string) string { return strings.TrimSpace(z.given[key].text) }

func (z *zooKeeperLoader) set(key, text, from string) {
	z.made[key] = given{text, z.given[from].origin}
}

func (z *zooKeeperLoader) sortKeys() error {
	derived := strings.Fields(`process.roles node.id broker.id listeners advertised.listeners controller.listener.names log.dir log.dirs
		metadata.log.dir controller.quorum.voters controller.quorum.bootstrap.servers zookeeper.connect`)
	var tuning []string
	for _, key := range slices.Sorted(maps.Keys(z.given)) {
		switch text := z.text(key); {
		case strings.HasPrefix(key, "server."):
			z.servers = append(z.servers, key)
		case key == "peerType" && text != "participant":
			return z.errorf(key, "every controller of an ensemble votes; take the observers out")
		case slices.Contains(zooKeeperKeys, key):
		case slices.Contains(zooKeeperTuning, key), zooKeeperPrefixes.MatchString(key), zooKeeperSecurity.MatchString(key) && text == "false":
			tuning = append(tuning, key)
		case zooKeeperSecurity.MatchString(key):
			return z.errorf(key, "cannot be honoured. Klamm does not speak ZooKeeper's protocol, and has none of its security.")
		case zooKeeperQuorums.MatchString(key):
			return z.errorf(key, "cannot be honoured. List the servers in this file, as server.N; each has one vote.")
		case slices.Contains(derived, key):
			return z.errorf(key, "belongs in a server.properties, for server-start; here dataDir, clientPort and server.N take its place")
		default:
			if nearest, ok := Nearest(key, slices.Concat(zooKeeperKeys, zooKeeperTuning)); ok && brokerTable.byName[key] == nil {
				z.node.Warnings = append(z.node.Warnings, z.about(key, "unknown setting, ignored (did you mean %s?)", nearest))
			} else {
				z.made[key] = z.given[key]
			}
		}
	}
	z.node.Notes = appendList(z.node.Notes, "these settings only tune ZooKeeper, and have no effect", tuning)
	z.set("process.roles", "controller", "")
	return nil
}

// missing names a misspelling that may be the cause.
func (z *zooKeeperLoader) missing(key string) error {
	for _, warning := range z.node.Warnings {
		if strings.HasSuffix(warning, key+"?)") {
			return errors.New(warning)
		}
	}
	return fmt.Errorf("%s: %s must be set", z.file, key)
}

// directory puts the metadata where ZooKeeper would have its log.
func (z *zooKeeperLoader) directory() error {
	if z.text("dataDir") == "" {
		return z.missing("dataDir")
	}
	for _, key := range []string{"dataDir", "dataLogDir"} {
		dir := z.text(key)
		if dir == "" {
			continue
		}
		if err := z.checkPath(key, dir); err != nil {
			return err
		}
		if _, err := os.Stat(filepath.Join(dir, "version-2")); err == nil {
			return z.errorf(key, "%s holds the data of a real ZooKeeper (version-2), which Klamm cannot read; give it a directory of its own", dir)
		}
		z.set("metadata.log.dir", dir, key)
	}
	return nil
}

func (z *zooKeeperLoader) myID() (string, error) {
	name := filepath.Join(z.text("dataDir"), "myid")
	data, err := os.ReadFile(name)
	if err != nil {
		return "", fmt.Errorf("the file lists servers, so this one needs its number in myid: %w", err)
	}
	text := strings.TrimFunc(DecodeText(data), isBlank)
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return "", fmt.Errorf("%s:1: must hold only the N of this server's server.N, not %.40q", name, text)
	}
	return strconv.FormatUint(id, 10), nil
}

// ensemble has the voters reach one another at the first port of server.N, since no file need name the others' client ports.
func (z *zooKeeperLoader) ensemble() error {
	if len(z.servers) == 0 {
		return nil
	}
	own, err := z.myID()
	if len(z.servers) == 1 && errors.Is(err, os.ErrNotExist) {
		own, err = strings.TrimPrefix(z.servers[0], "server."), nil
	}
	if err != nil {
		return err
	}
	var voters []string
	for _, key := range z.servers {
		id, parts := strings.TrimPrefix(key, "server."), zooKeeperServer.FindStringSubmatch(z.text(key))
		if _, err := strconv.ParseUint(id, 10, 31); err != nil || parts == nil || !isDialable(parts[1]+":"+parts[2]) {
			return z.errorf(key, "must be of the form server.1=host:2888:3888")
		}
		host, port := strings.Trim(parts[1], "[]"), parts[2]
		if parts[3] == "observer" {
			return z.errorf(key, "every controller of an ensemble votes; take the observers out")
		}
		if id == own {
			if z.peerAddress = net.JoinHostPort(host, port); z.text("quorumListenOnAllIPs") == "true" {
				z.peerAddress = ":" + port
			}
			if isWildcard(host) { // the habit of containers
				if host, err = os.Hostname(); err != nil {
					return z.errorf(key, "must name this machine, whose name is unknown: %v", err)
				}
			}
			if parts[5] != "" {
				origin := z.given[key].origin
				z.given["clientPort"] = given{parts[5], origin}
				z.given["clientPortAddress"] = given{cmp.Or(parts[4], z.text("clientPortAddress")), origin}
			}
		}
		voters = append(voters, id+"@"+net.JoinHostPort(host, port))
	}
	if z.peerAddress == "" {
		return fmt.Errorf("%s: has no server.%s, though myid holds %[2]s", z.file, own)
	}
	z.set("node.id", own, "server."+own)
	z.set("controller.quorum.voters", strings.Join(voters, ","), z.servers[0])
	return nil
}

func (z *zooKeeperLoader) clientPort() error {
	host, port := strings.Trim(z.text("clientPortAddress"), "[]"), z.text("clientPort")
	if port == "" {
		return z.missing("clientPort")
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return z.errorf("clientPort", "%q must be a port, up to 65535", port)
	}
	address := net.JoinHostPort(host, port)
	if _, _, ok := splitAddress(address); !ok {
		return z.errorf("clientPortAddress", "%q must be a host name or an address", host)
	}
	names, listeners := "CLIENT", "CLIENT://"+address
	if z.peerAddress != "" {
		names, listeners = "CONTROLLER,"+names, "CONTROLLER://"+z.peerAddress+","+listeners
	}
	z.set("controller.listener.names", names, "clientPort")
	z.set("listeners", listeners, "clientPort")
	return nil
}
