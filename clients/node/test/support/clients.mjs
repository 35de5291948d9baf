// Each supported client, as an application would make it.
import ioredis6 from "ioredis";
import ioredis5 from "ioredis5";
import { Mycache } from "mycache";
import * as redis6 from "redis";
import * as redis5 from "redis5";
import { atEnd, host, password, tls } from "./servers.mjs";

function ioredis(Redis, protocol) {
  const common = { password, tls, protocol, keyPrefix: "app:", enableAutoPipelining: true };
  const ready = (client) => {
    atEnd(() => client.disconnect());
    return client.on("error", () => {});
  };
  return {
    standalone: (port, { db, ...login } = {}) => ready(new Redis({ host, port, db, ...common, ...login })),
    cluster: (port, natMap) => ready(new Redis.Cluster([{ host, port }], { redisOptions: common, natMap })),
    sentinel: (port) => {
      const sentinel = { sentinelPassword: password, sentinelTLS: tls, enableTLSForSentinelMode: true };
      return ready(new Redis({ name: "main", sentinels: [{ host, port }], ...sentinel, ...common }));
    },
    end: (client) => client.disconnect(),
  };
}

function nodeRedis(redis, RESP) {
  const node = { password, socket: { tls: true, ...tls } };
  // The application's own mapping of replies must not reach the package.
  const common = {
    RESP,
    keyPrefix: "app:",
    commandOptions: { typeMapping: { [redis.RESP_TYPES.BLOB_STRING]: Buffer } },
  };
  const ready = async (client) => {
    atEnd(() => client.isOpen && client.destroy());
    await client.on("error", () => {}).connect();
    return client;
  };
  const at = (port, { db = 0, username = "default", password: own = password } = {}) => ({
    url: `rediss://${username}:${own}@${host}:${port}/${db}`,
    socket: { ...node.socket },
    ...common,
  });
  return {
    standalone: (port, options) => ready(redis.createClient(at(port, options))),
    pool: (port) => ready(redis.createClientPool(at(port))),
    cluster: (port, nodeAddressMap) =>
      ready(
        redis.createCluster({ rootNodes: [{ socket: { host, port } }], defaults: node, nodeAddressMap, ...common }),
      ),
    sentinel: (port) => {
      const options = { nodeClientOptions: node, sentinelClientOptions: node, RESP };
      return ready(redis.createSentinel({ name: "main", sentinelRootNodes: [{ host, port }], ...options }));
    },
    end: (client) => client.destroy(),
  };
}

export const clients = Object.entries({
  "ioredis 6, RESP3": ioredis(ioredis6, 3),
  "ioredis 6, RESP2": ioredis(ioredis6, 2),
  "ioredis 5": ioredis(ioredis5),
  "node-redis 6, RESP3": nodeRedis(redis6, 3),
  "node-redis 6, RESP2": nodeRedis(redis6, 2),
  "node-redis 5, RESP3": nodeRedis(redis5, 3),
  "node-redis 5, RESP2": nodeRedis(redis5, 2),
});

/** Takes a test's context, and a client or its promise. */
export async function cacheOver(t, client, options) {
  const cache = new Mycache(await client, { timeoutMs: 60_000, ...options });
  t.after(() => cache.close());
  return cache;
}
