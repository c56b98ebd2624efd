"""The three roles that standby_test.go describes, on librdkafka with its default timeouts and retries."""

import itertools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaException, Message, Producer

servers, name = sys.argv[1:]
stopped = threading.Event()


def say(line: str) -> None:
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


def send() -> None:
    def report(error: Any, message: Message) -> None:
        say(f"send failed {error}" if error else f"send did {message.value().decode()}")

    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    for n in itertools.count():
        if stopped.is_set():
            break
        producer.produce(f"{name}-in", str(n), partition=n % 2, on_delivery=report)
        producer.poll(0)
        time.sleep(0.01)
    producer.flush()
    say("send ended")


def subscribe(role: str, settings: dict[str, Any]) -> Consumer:
    consumer = Consumer({"bootstrap.servers": servers, "group.id": f"{name}-{role}", "auto.offset.reset": "earliest", **settings})
    consumer.subscribe([f"{name}-in"], on_revoke=lambda *_: say(f"{role} rebalanced"))
    return consumer


def poll(consumer: Consumer) -> list[Message]:
    return [message for message in consumer.consume(100, 0.05) if not message.error()]


def watch() -> None:
    consumer = subscribe("watch", {"group.protocol": "consumer"})
    while True:
        for message in poll(consumer):
            say(f"watch did {message.value().decode()}")


def retrying(call: Callable[[], None]) -> None:
    """librdkafka leaves it to the caller to repeat what it marks as retriable."""
    while True:
        try:
            return call()
        except KafkaException as e:
            if not e.args[0].retriable():
                raise


def copy() -> None:
    consumer = subscribe("copy", {"enable.auto.commit": False})
    producer = Producer({"bootstrap.servers": servers, "transactional.id": name})
    retrying(producer.init_transactions)
    while True:
        if not (messages := poll(consumer)):
            continue
        producer.begin_transaction()
        for message in messages:
            producer.produce(f"{name}-out", message.value(), partition=message.partition())
        retrying(lambda: producer.send_offsets_to_transaction(consumer.position(consumer.assignment()), consumer.consumer_group_metadata()))
        retrying(producer.commit_transaction)
        for message in messages:
            say(f"copy did {message.value().decode()}")


def play(role: Callable[[], None]) -> None:
    try:
        role()
    except (KafkaException, SystemError) as e:
        say(f"{role.__name__} failed {e.__cause__ or e}")


for each in (send, watch, copy):
    threading.Thread(target=play, args=(each,)).start()
sys.stdin.read()
stopped.set()
