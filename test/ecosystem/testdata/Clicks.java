import java.io.FileReader;
import java.io.IOException;
import java.io.Reader;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * Joins clicks (id to user) with users (user to region), and counts each region's clicks by the minute.
 * It writes "id region" to located, and "region window count" to counts.
 */
public class Clicks {
    static Topology topology() {
        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> regions = builder.table("users", Materialized.as("regions"));
        KStream<String, String> located = builder.<String, String>stream("clicks")
            .map((id, user) -> KeyValue.pair(user, id))
            .join(regions, (id, region) -> id + " " + region);
        located.to("located");
        located.groupBy((user, click) -> click.split(" ")[1])
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(1)))
            .count(Materialized.as("minutes"))
            .toStream()
            .map((key, count) -> KeyValue.pair(key.key(), key.key() + " " + key.window().start() + " " + count))
            .to("counts");
        return builder.build();
    }

    /** Prints what was read back from the changelogs. */
    static class Restores implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

        @Override
        public void onBatchRestored(TopicPartition partition, String store, long end, long records) {}

        @Override
        public void onRestoreEnd(TopicPartition partition, String store, long records) {
            System.out.println("restored " + records + " records of " + store);
        }
    }

    public static void main(String[] args) throws IOException {
        Properties properties = new Properties();
        try (Reader file = new FileReader(args[0])) {
            properties.load(file);
        }
        properties.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        properties.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        KafkaStreams streams = new KafkaStreams(topology(), properties);
        streams.setGlobalStateRestoreListener(new Restores());
        streams.setStateListener((state, before) -> System.out.println("state " + state));
        streams.start();
    }
}
