// Drives KafkaJS. script_test.go describes the command line.
const { once } = require('node:events')
const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require('kafkajs')

const [bootstrap, name, args] = process.argv.slice(2)
const timeout = 80_000 // less than the test's, so that the library's own error shows

const kafka = new Kafka({
  brokers: [bootstrap],
  logLevel: logLevel.WARN,
  connectionTimeout: timeout,
  retry: { initialRetryTime: 50, maxRetryTime: 1000, retries: 80 },
})

const answer = (...values) => values.forEach(value => console.log(`> ${value}`))

const messages = (partition, values) => values.map(value => ({ partition, key: 'key', value, headers: { origin: 'itest' } }))

async function connected(client, use) {
  await client.connect()
  try {
    await use(client)
  } finally {
    await client.disconnect()
  }
}

const withProducer = (options, use) => connected(kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, ...options }), use)

// administer makes a function that is handed an admin client before its own arguments.
const administer = use => (...args) => connected(kafka.admin(), admin => use(admin, ...args))

const functions = {
  produce: (topic, partition, codec, values) =>
    withProducer({}, producer => {
      const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec]
      return producer.send({ topic, compression, messages: messages(partition, values) })
    }),

  transact: (transactionalId, topic, values, consumerGroupId, offset, commit) =>
    withProducer({ transactionalId, idempotent: true, maxInFlightRequests: 1 }, async producer => {
      const transaction = await producer.transaction()
      await transaction.send({ topic, messages: messages(0, values) })
      await transaction.sendOffsets({ consumerGroupId, topics: [{ topic, partitions: [{ partition: 0, offset: `${offset}` }] }] })
      await (commit ? transaction.commit() : transaction.abort())
    }),

  consume: (groupId, topic, sessionTimeout, interval) =>
    connected(kafka.consumer({ groupId, sessionTimeout, heartbeatInterval: interval, maxWaitTimeInMs: interval }), async consumer => {
      const stopped = once(process, 'SIGTERM')
      await consumer.subscribe({ topics: [topic], fromBeginning: true })
      await consumer.run({ eachMessage: async ({ message }) => answer(message.value) })
      await stopped
    }),

  create_topic: administer((admin, topic, numPartitions, replicationFactor) =>
    admin.createTopics({ topics: [{ topic, numPartitions, replicationFactor }], waitForLeaders: false, timeout })),

  grow_topic: administer((admin, topic, count) => admin.createPartitions({ topicPartitions: [{ topic, count }], timeout })),

  delete_topic: administer((admin, topic) => admin.deleteTopics({ topics: [topic], timeout })),

  set_config: administer((admin, topic, key, value) =>
    admin.alterConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries: [{ name: key, value }] }] })),

  config: administer(async (admin, topic, key) => {
    const { resources } = await admin.describeConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configNames: [key] }] })
    answer(resources[0].configEntries[0].configValue)
  }),

  replica_counts: administer(async (admin, topic) => {
    const { topics } = await admin.fetchTopicMetadata({ topics: [topic] })
    answer(...topics[0].partitions.map(partition => partition.replicas.length))
  }),

  groups: administer(async admin => {
    const { groups } = await admin.listGroups()
    answer(...groups.map(group => group.groupId))
  }),

  describe_group: administer(async (admin, group) => {
    const { groups } = await admin.describeGroups([group])
    answer(groups[0].state, groups[0].members.length)
  }),

  delete_group: administer((admin, group) => admin.deleteGroups([group])),
}

functions[name](...JSON.parse(args)).catch(error => {
  console.error(error)
  process.exit(1)
})
