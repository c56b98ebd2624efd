import java.io.FileReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Each pair of arguments is a topic and a file of client properties. It writes a record to the
 * topic, reads it in a group of the same name, and prints it. On a topic whose name ends in
 * "renewing" it goes on writing until the producer has logged in again.
 */
public class Logins {
  public static void main(String[] args) throws Exception {
    for (int i = 0; i < args.length; i += 2) {
      String topic = args[i];
      Properties properties = new Properties();
      properties.load(new FileReader(args[i + 1]));
      StringSerializer out = new StringSerializer();
      try (KafkaProducer<String, String> producer = new KafkaProducer<>(properties, out, out)) {
        do {
          producer.send(new ProducerRecord<>(topic, topic)).get();
        } while (topic.endsWith("renewing") && !hasLoggedInAgain(producer));
      }
      properties.put("group.id", topic);
      properties.put("auto.offset.reset", "earliest");
      StringDeserializer in = new StringDeserializer();
      try (KafkaConsumer<String, String> consumer = new KafkaConsumer<>(properties, in, in)) {
        consumer.subscribe(List.of(topic));
        var records = consumer.poll(Duration.ZERO);
        while (records.isEmpty()) {
          records = consumer.poll(Duration.ofMillis(100));
        }
        System.out.println(records.iterator().next().value());
      }
    }
  }

  private static boolean hasLoggedInAgain(KafkaProducer<?, ?> producer) {
    return producer.metrics().values().stream()
        .filter(metric -> metric.metricName().name().equals("successful-reauthentication-total"))
        .anyMatch(metric -> (Double) metric.metricValue() > 0);
  }
}
