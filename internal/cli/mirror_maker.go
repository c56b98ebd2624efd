package cli

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/client"
	"github.com/klamm-io/klamm/internal/mirrormaker"
)

// transactionInterval is how long an exactly-once mirror holds its destination's readers back, unless told.
const transactionInterval = 200 * time.Millisecond

func mirrorMakerCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "mirror-maker",
		Short: "Copy topics from one cluster to another, either of which may be Apache Kafka",
		Example: `  klamm mirror-maker --consumer.config source.properties --producer.config destination.properties --include 'orders.*'
  klamm mirror-maker --consumer.config a.properties --producer.config b.properties --include '*' --exactly-once --sync-groups`,
		Args: cobra.NoArgs,
		RunE: tool(runMirrorMaker),
	}
	flags := command.Flags()
	flags.String("consumer.config", "", "a `file` of consumer properties for the source")
	flags.String("producer.config", "", "a `file` of producer properties for the destination")
	flags.String("include", "", "a regular `expression` for the topics; commas mean or, and * alone means all")
	alsoSpelled(flags, "include", "whitelist")
	flags.Int("num.streams", 1, "how many consumers to run")
	flags.Int("offset.commit.interval.ms", 60_000, "how often progress is saved; 200 with --exactly-once")
	flags.String("abort.on.send.failure", "true", "`true` stops at a record that the destination refuses, and false drops it")
	flags.Bool("exactly-once", false, "copy in transactions, so that no restart repeats a record")
	flags.String("sync-groups", "", "translate the offsets of all groups, or of those that match a regular `expression`")
	valueOptional(flags, "sync-groups", "*")
	flags.String("metrics-listener", "", "serve /metrics for Prometheus at this `host:port`")
	flags.Bool("new.consumer", false, "as it always is")
	for _, name := range []string{"message.handler", "message.handler.args", "consumer.rebalance.listener", "rebalance.listener.args"} {
		refuse(flags, name, "Java classes cannot run here")
	}
	return command
}

func runMirrorMaker(s *session) (err error) {
	if err := s.require("consumer.config", "producer.config", "include"); err != nil {
		return err
	}
	collectLessOften()
	registry := prometheus.NewRegistry()
	options := mirrormaker.Options{IsExactlyOnce: s.has("exactly-once"), Metrics: registry, Notice: s.notice}
	if err := readMirrorFlags(s, &options); err != nil {
		return err
	}
	for flag, properties := range map[string]*client.Properties{"consumer.config": &options.Source, "producer.config": &options.Destination} {
		if *properties, err = client.Read(s.stringFlag(flag), "", nil); err != nil {
			return err
		}
		if properties.Get("bootstrap.servers") == "" {
			return fmt.Errorf("%s must set bootstrap.servers", s.stringFlag(flag))
		}
	}
	if s.has("metrics-listener") {
		listener, err := net.Listen("tcp", s.stringFlag("metrics-listener"))
		if err != nil {
			return fmt.Errorf("--metrics-listener: %w", err)
		}
		routes := http.NewServeMux()
		routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute}
		defer server.Close()
		go server.Serve(listener) //nolint:errcheck // it ends with Close
		s.noticef("metrics are at http://%s/metrics", listener.Addr())
	}
	return mirrormaker.Run(s.ctx, options)
}

func readMirrorFlags(s *session, options *mirrormaker.Options) (err error) {
	flags := s.command.Flags()
	options.Streams, _ = flags.GetInt("num.streams")
	intervalMs, _ := flags.GetInt("offset.commit.interval.ms")
	if options.CommitInterval = time.Duration(intervalMs) * time.Millisecond; options.IsExactlyOnce && !s.has("offset.commit.interval.ms") {
		options.CommitInterval = transactionInterval
	}
	aborts, err := strconv.ParseBool(s.stringFlag("abort.on.send.failure"))
	switch options.DropsRefused = !aborts; {
	case err != nil:
		return fmt.Errorf("--abort.on.send.failure takes true or false, not %q", s.stringFlag("abort.on.send.failure"))
	case options.Streams < 1 || options.Streams > 1000 || intervalMs < 1:
		return errors.New("--num.streams must be from 1 to 1000, and --offset.commit.interval.ms at least 1")
	case options.IsExactlyOnce && (options.Streams > 1 || options.DropsRefused):
		return errors.New("--exactly-once has one stream and drops nothing; to share the work, run mirrors for different topics, each with its own group.id")
	}
	if options.Topics, err = namePattern(s.stringFlag("include")); err == nil && s.has("sync-groups") {
		options.Groups, err = namePattern(s.stringFlag("sync-groups"))
	}
	return err
}
