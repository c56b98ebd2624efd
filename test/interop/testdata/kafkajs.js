// Drives kafkajs: produce SERVER TOPIC CODEC, or consume SERVER TOPIC GROUP COUNT. Records are key:value lines.
const fs = require("fs");
const { Kafka, CompressionTypes, CompressionCodecs, Partitioners, logLevel } = require("kafkajs");

CompressionCodecs[CompressionTypes.Snappy] = require("kafkajs-snappy");

const [action, server, topic, ...rest] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [server], logLevel: logLevel.NOTHING });

async function produce(codec) {
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP, snappy: CompressionTypes.Snappy }[codec];
  const lines = fs.readFileSync(0, "utf8").trim().split("\n");
  const messages = lines.map((line) => line.split(":")).map(([key, value]) => ({ key, value }));
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, compression, messages });
  await producer.disconnect();
}

async function consume(groupId, count) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let left = Number(count);
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    const eachMessage = async ({ message }) => {
      console.log(`${message.key}:${message.value}`);
      if (--left === 0) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

({ produce, consume })[action](...rest).catch((error) => {
  console.error(error);
  process.exit(1);
});
