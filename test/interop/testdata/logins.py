"""Writes a topic's name to it, reads that in a group and prints it: LIBRARY TOPIC SETTINGS, the last in JSON."""

import json
import sys
from typing import Any


def confluent(topic: str, settings: dict[str, Any]) -> bytes:
    from confluent_kafka import Consumer, KafkaException, Producer

    producer = Producer(settings)
    producer.produce(topic, topic)
    producer.flush()
    consumer = Consumer({**settings, "group.id": topic, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    message = consumer.poll()
    if message.error():
        raise KafkaException(message.error())
    consumer.close()
    return message.value()


def kafka_python(topic: str, settings: dict[str, Any]) -> bytes:
    from kafka import KafkaConsumer, KafkaProducer
    from kafka.net.sasl.oauth import AbstractTokenProvider

    token = settings.pop("token", None)

    class Fixed(AbstractTokenProvider):
        def token(self) -> str:
            return token

    if token:
        settings["sasl_oauth_token_provider"] = Fixed()
    producer = KafkaProducer(**settings)
    producer.send(topic, topic.encode()).get()
    producer.close()
    consumer = KafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", **settings)
    message = next(consumer)
    consumer.close()
    return message.value


print(globals()[sys.argv[1]](sys.argv[2], json.loads(sys.argv[3])).decode())
