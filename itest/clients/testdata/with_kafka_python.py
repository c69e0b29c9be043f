"""Drives kafka-python, which works out the broker's version by itself."""
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource, NewPartitions, NewTopic
from kafka.errors import NoError

from script import BOOTSTRAP, HEADERS, KEY, TIMEOUT, answer, main, on_sigterm

CLUSTER = {"bootstrap_servers": BOOTSTRAP, "api_version_auto_timeout_ms": TIMEOUT * 1000}


def produce(topic, partition, codec, values):
    producer = KafkaProducer(**CLUSTER, acks="all", compression_type=None if codec == "none" else codec)
    for future in [producer.send(topic, value.encode(), KEY, HEADERS, partition) for value in values]:
        future.get(TIMEOUT)
    producer.close()


def consume(group, topic, session_ms, interval_ms):
    stopped = on_sigterm()
    consumer = KafkaConsumer(
        topic,
        **CLUSTER,
        group_id=group,
        auto_offset_reset="earliest",
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=interval_ms,
        auto_commit_interval_ms=interval_ms,
        fetch_max_wait_ms=interval_ms,
    )
    while not stopped.is_set():
        for records in consumer.poll(interval_ms).values():
            answer(*(record.value.decode() for record in records))
    consumer.close()


def admin():
    return KafkaAdminClient(**CLUSTER)


def create_topic(topic, partitions, replicas):
    admin().create_topics([NewTopic(topic, partitions, replicas)])


def grow_topic(topic, partitions):
    admin().create_partitions({topic: NewPartitions(partitions)})


def delete_topic(topic):
    admin().delete_topics([topic])


def set_config(topic, key, value):
    ((error, message, *_),) = admin().alter_configs([ConfigResource("topic", topic, {key: value})]).resources
    assert error == 0, message


def config(topic, key):
    (response,) = admin().describe_configs([ConfigResource("topic", topic, {key: None})])
    ((error, message, _, _, entries),) = response.resources
    assert error == 0, message
    ((_, value, *_),) = entries
    answer(value)


def replica_counts(topic):
    (described,) = admin().describe_topics([topic])
    answer(*(len(partition["replicas"]) for partition in described["partitions"]))


def groups():
    answer(*(group for group, _ in admin().list_consumer_groups()))


def describe_group(group):
    (described,) = admin().describe_consumer_groups([group])
    answer(described.state, len(described.members))


def delete_group(group):
    ((_, error),) = admin().delete_consumer_groups([group])
    assert error is NoError, error


main(globals())
