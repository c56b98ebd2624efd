import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The three roles that standby_test.go describes, with the client's default timeouts and retries. */
public class Pipeline {
    static String servers;
    static String name;
    static volatile boolean sends = true;

    interface Role {
        void play() throws Exception;
    }

    public static void main(String[] args) throws Exception {
        servers = args[0];
        name = args[1];
        start("send", Pipeline::send);
        start("watch", Pipeline::watch);
        start("copy", Pipeline::copy);
        System.in.read();
        sends = false;
    }

    static void start(String label, Role role) {
        new Thread(() -> {
            try {
                role.play();
            } catch (Exception e) {
                System.out.println(label + " failed " + e);
            }
        }).start();
    }

    static Properties properties(String... pairs) {
        Properties properties = new Properties();
        properties.put("bootstrap.servers", servers);
        for (int i = 0; i < pairs.length; i += 2) {
            properties.put(pairs[i], pairs[i + 1]);
        }
        return properties;
    }

    static void send() throws InterruptedException {
        try (KafkaProducer<String, String> producer = new KafkaProducer<>(properties(), new StringSerializer(), new StringSerializer())) {
            for (int n = 0; sends; n++) {
                String value = Integer.toString(n);
                producer.send(new ProducerRecord<>(name + "-in", n % 2, null, value),
                        (stored, e) -> System.out.println(e == null ? "send did " + value : "send failed " + e));
                Thread.sleep(10);
            }
        }
        System.out.println("send ended");
    }

    static KafkaConsumer<String, String> subscribe(String role, String... pairs) {
        Properties properties = properties(pairs);
        properties.put("group.id", name + "-" + role);
        properties.put("auto.offset.reset", "earliest");
        KafkaConsumer<String, String> consumer = new KafkaConsumer<>(properties, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(name + "-in"), new ConsumerRebalanceListener() {
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                System.out.println(role + " rebalanced");
            }
        });
        return consumer;
    }

    static void watch() {
        KafkaConsumer<String, String> consumer = subscribe("watch", "group.protocol", "consumer");
        while (true) {
            consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.println("watch did " + record.value()));
        }
    }

    static void copy() {
        KafkaConsumer<String, String> consumer = subscribe("copy", "enable.auto.commit", "false");
        KafkaProducer<String, String> producer =
                new KafkaProducer<>(properties("transactional.id", name), new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        while (true) {
            ConsumerRecords<String, String> records = consumer.poll(Duration.ofMillis(100));
            if (records.isEmpty()) {
                continue;
            }
            producer.beginTransaction();
            Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
            for (ConsumerRecord<String, String> record : records) {
                producer.send(new ProducerRecord<>(name + "-out", record.partition(), null, record.value()));
                offsets.put(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1));
            }
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            producer.commitTransaction();
            records.forEach(record -> System.out.println("copy did " + record.value()));
        }
    }
}
