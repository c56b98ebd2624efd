"""Drives kafka-python: produce SERVER TOPIC CODEC, or consume SERVER TOPIC GROUP COUNT. Records are key:value lines."""

import itertools
import sys

from kafka import KafkaConsumer, KafkaProducer


def produce(server: str, topic: str, codec: str) -> None:
    producer = KafkaProducer(bootstrap_servers=server, compression_type=None if codec == "none" else codec, acks="all")
    records = (line.rstrip("\n").encode().split(b":", 1) for line in sys.stdin)
    for sent in [producer.send(topic, key=key, value=value) for key, value in records]:
        sent.get()
    producer.close()


def consume(server: str, topic: str, group: str, count: str) -> None:
    consumer = KafkaConsumer(topic, bootstrap_servers=server, group_id=group, auto_offset_reset="earliest")
    for message in itertools.islice(consumer, int(count)):
        print(f"{message.key.decode()}:{message.value.decode()}")
    consumer.commit()
    consumer.close()


globals()[sys.argv[1]](*sys.argv[2:])
