"""Reads under the consumer protocol with confluent-kafka: SERVER PATTERN GROUP COUNT. Records are key:value lines."""

import sys

from confluent_kafka import Consumer, KafkaException


def consume(server: str, pattern: str, group: str, count: str) -> None:
    consumer = Consumer({"bootstrap.servers": server, "group.id": group, "group.protocol": "consumer", "auto.offset.reset": "earliest"})
    consumer.subscribe([pattern])
    for _ in range(int(count)):
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        print(f"{message.key().decode()}:{message.value().decode()}")
    consumer.close()


consume(*sys.argv[1:])
