"""Drives confluent-kafka: produce SERVER TOPIC CODEC, or consume SERVER TOPIC GROUP COUNT. Records are key:value lines."""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


def produce(server: str, topic: str, codec: str) -> None:
    def delivered(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": server, "compression.type": codec, "enable.idempotence": True})
    for line in sys.stdin:
        key, value = line.rstrip("\n").split(":", 1)
        producer.produce(topic, key=key, value=value, on_delivery=delivered)
    producer.flush()


def consume(server: str, topic: str, group: str, count: str) -> None:
    consumer = Consumer({
        "bootstrap.servers": server, "group.id": group, "auto.offset.reset": "earliest",
        "partition.assignment.strategy": "cooperative-sticky", "check.crcs": True,
    })
    consumer.subscribe([topic])
    for _ in range(int(count)):
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        print(f"{message.key().decode()}:{message.value().decode()}")
    consumer.close()


globals()[sys.argv[1]](*sys.argv[2:])
