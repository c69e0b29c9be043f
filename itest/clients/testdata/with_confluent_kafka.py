"""Drives confluent-kafka, and so librdkafka."""
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from script import BOOTSTRAP, HEADERS, KEY, TIMEOUT, answer, main, on_sigterm

CLUSTER = {"bootstrap.servers": BOOTSTRAP}


def send(producer, topic, partition, values):
    outcomes = []
    for value in values:
        producer.produce(topic, value, KEY, partition, lambda error, _: outcomes.append(error), headers=HEADERS)
    producer.flush(TIMEOUT)
    assert outcomes == [None] * len(values), outcomes


def produce(topic, partition, codec, values):
    send(Producer({**CLUSTER, "compression.codec": codec, "enable.idempotence": True}), topic, partition, values)


def transact(transactional_id, topic, values, group, offset, commit):
    producer = Producer({**CLUSTER, "transactional.id": transactional_id})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    send(producer, topic, 0, values)
    consumer = Consumer({**CLUSTER, "group.id": group})
    producer.send_offsets_to_transaction([TopicPartition(topic, 0, offset)], consumer.consumer_group_metadata(), TIMEOUT)
    consumer.close()
    if commit:
        producer.commit_transaction()
    else:
        producer.abort_transaction()


def consume(group, topic, session_ms, interval_ms):
    stopped = on_sigterm()
    consumer = Consumer({
        **CLUSTER,
        "group.id": group,
        "partition.assignment.strategy": "cooperative-sticky",  # kcat covers the eager default
        "auto.offset.reset": "earliest",
        "session.timeout.ms": session_ms,
        "heartbeat.interval.ms": interval_ms,
        "auto.commit.interval.ms": interval_ms,
        "fetch.wait.max.ms": interval_ms,
    })
    consumer.subscribe([topic])
    while not stopped.is_set():
        message = consumer.poll(interval_ms / 1000)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        answer(message.value().decode())
    consumer.close()


def administer(method, item, **options):
    admin = AdminClient(CLUSTER)  # must outlive the future
    (future,) = method(admin, [item], **options).values()
    return future.result()


def create_topic(topic, partitions, replicas):
    administer(AdminClient.create_topics, NewTopic(topic, partitions, replicas))


def grow_topic(topic, partitions):
    administer(AdminClient.create_partitions, NewPartitions(topic, partitions))


def delete_topic(topic):
    administer(AdminClient.delete_topics, topic)


def set_config(topic, key, value):
    administer(AdminClient.alter_configs, ConfigResource("topic", topic, {key: value}))


def config(topic, key):
    answer(administer(AdminClient.describe_configs, ConfigResource("topic", topic))[key].value)


def replica_counts(topic):
    partitions = AdminClient(CLUSTER).list_topics(topic, TIMEOUT).topics[topic].partitions
    answer(*(len(partition.replicas) for partition in partitions.values()))


def groups():
    answer(*(group.id for group in AdminClient(CLUSTER).list_groups(timeout=TIMEOUT)))


def describe_group(group):
    (described,) = AdminClient(CLUSTER).list_groups(group, TIMEOUT)
    answer(described.state, len(described.members))


main(globals())
