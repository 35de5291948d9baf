import assert from "node:assert/strict";
import { test } from "node:test";
import { aLostWriteIsNotRepeated, readsAndWritesWork } from "./support/checks.mjs";
import { cacheOver, clients } from "./support/clients.mjs";
import { host, password, startRedis, startServer, until } from "./support/servers.mjs";

const primary = await startRedis();
const replica = await startRedis([`replicaof ${host} ${primary.port}`]);
await until(async () => (await replica.admin.info("replication")).includes("master_link_status:up"));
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
  await until(() => sentinel.call("SENTINEL", "FAILOVER", "main"));
  for (const cache of caches) {
    assert.equal((await until(() => cache.get("users", 1))).name, "user-1");
    await readsAndWritesWork(cache);
  }
});
