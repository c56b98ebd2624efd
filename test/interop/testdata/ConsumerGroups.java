import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.serialization.*;

/**
 * Takes SERVER and NAME. It moves the group NAME from the classic protocol to the consumer protocol and back, a member at
 * a time, while records flow, and then makes a topic that the subscription matches.
 * It prints the group's type at each stage, each record read, and each double ownership.
 */
public class ConsumerGroups {
    static String server;
    static String name;
    static Admin admin;
    static Producer<String, String> producer;
    static final Map<TopicPartition, Member> owners = new ConcurrentHashMap<>();
    static final Set<String> unread = ConcurrentHashMap.newKeySet();
    static int written;

    static final class Member extends Thread implements ConsumerRebalanceListener {
        final Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", server, "group.id", name, "auto.offset.reset", "earliest", "fetch.max.wait.ms", 50));
        final boolean isClassic;
        volatile boolean isStopping;

        Member(String protocol, Class<?> assignor) {
            settings.put("group.protocol", protocol);
            isClassic = assignor != null;
            if (isClassic) {
                settings.put("heartbeat.interval.ms", 100);
                settings.put("partition.assignment.strategy", List.of(assignor));
            }
            setDaemon(true);
            start();
        }

        @Override public void run() {
            try (Consumer<String, String> consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                if (isClassic) {
                    consumer.subscribe(List.of(name), this);
                } else {
                    consumer.subscribe(new SubscriptionPattern(name + "(-later)?"), this);
                }
                while (!isStopping) {
                    for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(50))) {
                        System.out.println((unread.remove(record.value()) ? "read " : "read again ") + record.value());
                    }
                }
            }
        }

        @Override public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            for (TopicPartition partition : partitions) {
                if (owners.put(partition, this) != null) {
                    System.out.println("two owners of " + partition);
                }
            }
        }

        @Override public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            partitions.forEach(partition -> owners.remove(partition, this));
        }

        void leave() throws InterruptedException {
            isStopping = true;
            join();
        }
    }

    static void await(BooleanSupplier isDone) throws InterruptedException {
        while (!isDone.getAsBoolean()) {
            Thread.sleep(20);
        }
    }

    static void write(String topic, int partitions) {
        for (int partition = 0; partition < partitions; partition++) {
            String value = Integer.toString(written++);
            unread.add(value);
            producer.send(new ProducerRecord<>(topic, partition, null, value));
        }
    }

    static void stage(Member... members) throws Exception {
        write(name, 6);
        await(() -> owners.size() == 6 && Arrays.stream(members).allMatch(m -> Collections.frequency(owners.values(), m) == 6 / members.length));
        write(name, 6);
        await(unread::isEmpty);
        System.out.println("stage " + admin.describeConsumerGroups(List.of(name)).all().get().get(name).type());
    }

    public static void main(String[] args) throws Exception {
        server = args[0];
        name = args[1];
        Map<String, Object> settings = Map.of("bootstrap.servers", server);
        admin = Admin.create(settings);
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());

        Member a = new Member("classic", CooperativeStickyAssignor.class);
        Member b = new Member("classic", CooperativeStickyAssignor.class);
        stage(a, b);
        Member c = new Member("consumer", null);
        stage(a, b, c);
        a.leave();
        b.leave();
        stage(c);

        Member d = new Member("classic", RangeAssignor.class);
        stage(c, d);
        c.leave();
        stage(d);
        d.leave();

        Member e = new Member("consumer", null);
        stage(e);
        admin.createTopics(List.of(new NewTopic(name + "-later", 1, (short) 1))).all().get();
        write(name + "-later", 1);
        await(unread::isEmpty);
        e.leave();
        producer.close();
        admin.close();
    }
}
