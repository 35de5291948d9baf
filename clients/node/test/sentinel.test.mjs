import assert from "node:assert/strict";
import { test } from "node:test";
import { aLostWriteIsNotRepeated, readsAndWritesWork } from "./support/checks.mjs";
import { cacheOver, clients } from "./support/clients.mjs";
import { host, password, startRedis, startServer, until, untilReplicating } from "./support/servers.mjs";

const primary = await startRedis();
const replica = await startRedis([`replicaof ${host} ${primary.port}`]);
await untilReplicating(replica);
const sentinel = await startServer(
  [`sentinel monitor main ${host} ${primary.port} 1`, `sentinel auth-pass main ${password}`],
  ["--sentinel"],
);

for (const [name, make] of clients) {
  test(`${name}: reads and writes work, and a lost write is not repeated`, async (t) => {
    const cache = await cacheOver(t, make.sentinel(sentinel.port));
    await readsAndWritesWork(cache);
    await aLostWriteIsNotRepeated(cache, [primary]);
  });
}

test("calls follow a failover", async (t) => {
  const caches = await Promise.all(clients.map(([, make]) => cacheOver(t, make.sentinel(sentinel.port))));
  for (const cache of caches) await readsAndWritesWork(cache);
  await primary.stop();
  // Sentinel refuses while it has no good replica or is already at work, and may give a failover up.
  await until(async () => {
    const [, port] = await sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main");
    if (Number(port) === replica.port) return true;
    await sentinel.call("SENTINEL", "FAILOVER", "main");
  });
  for (const cache of caches) {
    assert.equal((await until(() => cache.get("users", 1))).name, "user-1");
    await readsAndWritesWork(cache);
  }
});
