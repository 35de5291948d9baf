import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { cacheOver, clients } from "./support/clients.mjs";
import { range, sql, startRedis, until, whileLocked } from "./support/servers.mjs";

const redis = await startRedis();
const open = (t, options) => cacheOver(t, clients[0][1].standalone(redis.port), options);
const whileSlow = async (work) => {
  await redis.call("MYCACHE.FLUSH", "slow");
  return whileLocked("LOCK TABLES slow WRITE", work);
};

for (const [name, make] of clients) {
  describe(name, () => {
    test("slow misses on every connection hold up neither the application nor other reads", async (t) => {
      const client = await make.standalone(redis.port);
      await client.ping();
      const before = await redis.clients();
      const cache = await cacheOver(t, client, { connections: 2 });
      const slow = [];
      await redis.call("MYCACHE.FLUSH", "users");
      await cache.get("users", 1);
      await whileSlow(async () => {
        for (const id of range(6)) {
          slow.push(cache.get("slow", id));
          await until(async () => (await redis.blocked()) >= Math.min(id, 2));
          await client.ping();
          assert.equal((await cache.get("users", 1)).name, "user-1");
        }
        assert.equal((await cache.get("users", 2)).name, "user-2", "a miss on another table");
        assert.equal(await cache.update("users", 3, { team: 3 }), true);
        await cache.sync();
        assert.ok((await redis.clients()) <= before + 5, "two for reads, and one each for peeks, writes and SYNC");
      });
      assert.deepEqual(
        await Promise.all(slow),
        range(6).map((id) => ({ id })),
      );
    });
  });
}

test("up to 128 reads of one tick are one BATCH", async (t) => {
  const cache = await open(t);
  const read = () =>
    Promise.all([
      ...range(125).map((id) => cache.get("users", id)),
      cache.find("users", { team: 1 }),
      cache.query("team", 1),
      Promise.resolve().then(() => cache.sql("SELECT id FROM users WHERE id = 1")),
    ]);
  // A batch that is slow, as a cold one may be, is followed by a peek.
  await until(async () => {
    const before = await redis.batches();
    await read();
    return (await redis.batches()) === before + 1;
  });
});

test("a slow miss does not keep the others in its batch waiting", async (t) => {
  const cache = await open(t);
  let slow;
  await whileSlow(async () => {
    slow = cache.get("slow", 1);
    assert.equal((await cache.get("users", 7)).id, 7);
  });
  assert.deepEqual(await slow, { id: 1 });
});

test("a user who may not run MULTI still gets every answer", async (t) => {
  await redis.call("ACL", "SETUSER", "plain", "on", ">plain", "~*", "+@all", "-multi", "-exec");
  const cache = await cacheOver(t, clients[0][1].standalone(redis.port, { username: "plain", password: "plain" }));
  let reads;
  await whileSlow(async () => {
    reads = Promise.all([cache.get("slow", 1), cache.get("slow", 2)]);
    await until(async () => (await redis.call("ACL", "LOG")).flat().includes("multi"));
  });
  assert.deepEqual(await reads, [{ id: 1 }, { id: 2 }]);
});

test("more reads than a batch may have are split", async (t) => {
  const cache = await open(t);
  const ids = range(25_000).map((index) => (index % 200) + 1);
  const users = await Promise.all(ids.map((id) => cache.get("users", id)));
  assert.deepEqual(
    users.map((user) => user.id),
    ids,
  );
});

test("more bytes than a batch may have are split", async (t) => {
  await sql(`CREATE TABLE large (id INT PRIMARY KEY, text LONGTEXT);
    INSERT INTO large SELECT id, REPEAT('x', 1500000) FROM slow WHERE id <= 100`);
  const cache = await open(t);
  const rows = await Promise.all(range(100).map((id) => cache.get("large", id, { fresh: true })));
  assert.deepEqual(
    rows.map((row) => [row.id, row.text.length]),
    range(100).map((id) => [id, 1_500_000]),
  );
});

test("the syncs of one tick are one SYNC", async (t) => {
  const cache = await open(t);
  await redis.call("CONFIG", "RESETSTAT");
  await Promise.all(range(100).map(() => cache.sync()));
  assert.equal(await redis.info("commandstats", "cmdstat_mycache.sync:calls="), 1);
});
