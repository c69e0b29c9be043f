"""Usage: round_trip.py BOOTSTRAP TOPIC PARTITION

Writes each line of standard input to the partition with kafka-python's default
options, then reads the partition from its start and prints the values.
"""
import sys

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

bootstrap, topic, partition = sys.argv[1], sys.argv[2], int(sys.argv[3])

producer = KafkaProducer(bootstrap_servers=bootstrap)
for line in sys.stdin.buffer.read().splitlines():
    last = producer.send(topic, line, partition=partition).get(timeout=60)
producer.close()

consumer = KafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest")
consumer.assign([TopicPartition(topic, partition)])
for record in consumer:
    print(record.value.decode())
    if record.offset == last.offset:
        break
