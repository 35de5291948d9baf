import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { describe, test } from "node:test";
import { aLostWriteIsNotRepeated, readsAndWritesWork } from "./support/checks.mjs";
import { cacheOver, clients } from "./support/clients.mjs";
import { freePort, host, password, range, startRedis, until, untilReplicating } from "./support/servers.mjs";

async function startNode() {
  const bus = await freePort();
  const node = await startRedis([
    `cluster-enabled yes\ntls-cluster yes\ncluster-port ${bus}\ncluster-node-timeout 60000`,
  ]);
  return { ...node, bus, id: await node.call("CLUSTER", "MYID") };
}

const nodes = [await startNode(), await startNode(), await startNode()];
const [first, second, replica] = nodes;
await first.call("CLUSTER", "ADDSLOTSRANGE", 0, 8191);
await second.call("CLUSTER", "ADDSLOTSRANGE", 8192, 16383);
for (const [index, node] of nodes.entries()) {
  await node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1);
}
for (const [from, to] of [
  [first, second],
  [first, replica],
  [second, replica],
]) {
  await from.call("CLUSTER", "MEET", host, to.port, to.bus);
}
await until(() => replica.call("CLUSTER", "REPLICATE", second.id));
for (const node of nodes) await until(async () => (await node.call("CLUSTER", "INFO")).includes("cluster_state:ok"));
await untilReplicating(replica);

/** Waits until these nodes give each slot the same primary, with the same epoch. */
function untilAgreed(some) {
  const view = async (node) => {
    const lines = (await node.call("CLUSTER", "NODES")).split("\n").map((line) => line.split(" "));
    return String(lines.flatMap(([id, , , , , , epoch, , ...slots]) => slots.map((some) => [id, epoch, some])).sort());
  };
  return until(async () => new Set(await Promise.all(some.map(view))).size === 1);
}

const openAll = (t) => Promise.all(clients.map(([, make]) => cacheOver(t, make.cluster(first.port))));
const redirects = async () =>
  (await first.info("errorstats", "MOVED:count=")) + (await second.info("errorstats", "MOVED:count="));

for (const [name, make] of clients) {
  describe(name, () => {
    test("reads and writes go straight to their shards", async (t) => {
      const before = await redirects();
      await readsAndWritesWork(await cacheOver(t, make.cluster(first.port)));
      assert.equal(await redirects(), before);
    });

    test("a lost write is not repeated", async (t) =>
      aLostWriteIsNotRepeated(await cacheOver(t, make.cluster(first.port)), nodes));

    test("the client's map of addresses applies", async (t) => {
      const viaProxy = new Set();
      const proxy = createServer((socket) => {
        const onward = connect(second.port, host, () => viaProxy.add(`${host}:${onward.localPort}`));
        for (const end of [socket, onward]) end.on("error", () => {}).unref();
        socket.pipe(onward).pipe(socket);
      });
      await once(proxy.listen(0, host).unref(), "listening");
      const client = await make.cluster(first.port, {
        [`${host}:${second.port}`]: { host, port: proxy.address().port },
      });
      const cache = await cacheOver(t, client);
      await Promise.all(range(20).map((id) => cache.get("users", id)));
      const batchers = (await second.call("CLIENT", "LIST")).matchAll(/ addr=(\S+) .* cmd=mycache.batch/g);
      assert.ok([...batchers].some(([, address]) => viaProxy.has(address)));
    });
  });
}

test("calls follow a slot while it moves, and after", async (t) => {
  const caches = await openAll(t);
  const slot = await first.call("CLUSTER", "KEYSLOT", "42");
  const [from, to] = slot < 8192 ? [first, second] : [second, first];
  let visits = (await caches[0].get("users", 42)).visits;
  const useAll = async () => {
    for (const cache of caches) {
      const [user, neighbour] = await Promise.all([cache.get("users", 42, { fresh: true }), cache.get("users", 43)]);
      assert.deepEqual([user.visits, neighbour.id], [visits, 43]);
      assert.equal(await cache.increment("users", 42, "visits"), ++visits);
    }
  };
  await useAll();
  await to.call("CLUSTER", "SETSLOT", slot, "IMPORTING", from.id);
  await from.call("CLUSTER", "SETSLOT", slot, "MIGRATING", to.id);
  await useAll();
  const keys = await from.call("CLUSTER", "GETKEYSINSLOT", slot, 100);
  if (keys.length > 0) await from.call("MIGRATE", host, to.port, "", 0, 60_000, "AUTH", password, "KEYS", ...keys);
  for (const node of [to, from]) await node.call("CLUSTER", "SETSLOT", slot, "NODE", to.id);
  const before = await redirects();
  await useAll();
  const learnt = await redirects();
  assert.ok(learnt > before);
  await useAll();
  assert.equal(await redirects(), learnt);
});

test("calls follow a failover, and the other shard works meanwhile", async (t) => {
  const caches = await openAll(t);
  // Row 1 is on the second shard, and row 2 on the first.
  for (const cache of caches) await cache.get("users", 1);
  await untilAgreed(nodes);
  await second.stop();
  for (const cache of caches) {
    const [lost, kept] = await Promise.allSettled([cache.get("users", 1), cache.get("users", 2)]);
    assert.deepEqual([lost.reason?.code, kept.value?.id], ["REDISDOWN", 2]);
  }
  await replica.call("CLUSTER", "FAILOVER", "TAKEOVER");
  await untilAgreed([first, replica]);
  for (const cache of caches) {
    await until(() => cache.get("users", 1));
    await readsAndWritesWork(cache);
  }
});
