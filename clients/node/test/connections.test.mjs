import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { describe, test } from "node:test";
import { promisify } from "node:util";
import { aLostWriteIsNotRepeated, readsAndWritesWork } from "./support/checks.mjs";
import { cacheOver, clients } from "./support/clients.mjs";
import { freePort, password, range, startRedis, until, whileLocked } from "./support/servers.mjs";

const plainPort = await freePort();
const redis = await startRedis([`port ${plainPort}`, "user web on >web ~* &* +@all"]);
const batchers = async () =>
  (await redis.call("CLIENT", "LIST")).split("\n").filter((line) => /cmd=mycache.batch/.test(line));

/** A cache over each client, which has an open connection. */
async function openAll(t, options) {
  const caches = await Promise.all(clients.map(([, make]) => cacheOver(t, make.standalone(redis.port), options)));
  for (const cache of caches) await until(() => cache.get("users", 1));
  return caches;
}

for (const [name, make] of clients) {
  describe(name, () => {
    test("reads and writes work", async (t) => readsAndWritesWork(await cacheOver(t, make.standalone(redis.port))));

    if (make.pool) test("over a pool too", async (t) => readsAndWritesWork(await cacheOver(t, make.pool(redis.port))));

    test("its connections have the client's user and database, and end with the client", async (t) => {
      await until(async () => (await batchers()).length === 0);
      const client = await make.standalone(redis.port, { username: "web", password: "web", db: 3 });
      await (await cacheOver(t, client)).get("users", 1);
      assert.match((await batchers())[0], / db=3 .* user=web /);
      make.end(client);
      await until(async () => (await batchers()).length === 0);
    });

    test("a refused login names its cause", async (t) => {
      await redis.call("ACL", "SETUSER", "gone", "on", ">old", "~*", "+@all");
      const client = await make.standalone(redis.port, { username: "gone", password: "old" });
      await client.ping();
      await redis.call("ACL", "SETUSER", "gone", "resetpass", ">new");
      await assert.rejects((await cacheOver(t, client)).get("users", 1), { code: "WRONGPASS" });
      make.end(client);
    });

    test("a lost write is not repeated", async (t) =>
      aLostWriteIsNotRepeated(await cacheOver(t, make.standalone(redis.port)), [redis]));

    test("a lost read is repeated, and close waits for it", async (t) => {
      const cache = await cacheOver(t, make.standalone(redis.port));
      let read, closing;
      await redis.call("MYCACHE.FLUSH", "slow");
      await whileLocked("LOCK TABLES slow WRITE", async () => {
        read = cache.get("slow", 1);
        const id = await until(async () => (await batchers()).join("\n").match(/^id=(\d+) .* flags=b /m)?.[1]);
        closing = cache.close();
        await redis.call("CLIENT", "KILL", "ID", id);
        await assert.rejects(cache.get("users", 1), { code: "CLOSED" });
      });
      assert.deepEqual(await read, { id: 1 });
      await closing;
      await until(async () => (await batchers()).length === 0);
    });
  });
}

test("a process ends once it has closed its own client, and not before its reads", async () => {
  const url = JSON.stringify(`redis://:${password}@127.0.0.1:${plainPort}`);
  const use = `const cache = new Mycache(client); await cache.sync(); console.log((await cache.get("users", 1)).name);`;
  const programs = {
    commonjs: `const { Mycache } = require("mycache"); const client = new (require("ioredis"))(${url});
      (async () => { ${use} await client.quit(); })()`,
    // This client is never connected, so only the package can keep the process alive.
    module: `import { Mycache } from "mycache"; import { createClient } from "redis";
      const client = createClient({ url: ${url} }); ${use}`,
  };
  for (const [type, program] of Object.entries(programs)) {
    const output = await promisify(execFile)(process.execPath, [`--input-type=${type}`, "-e", program], {
      timeout: 60_000,
    });
    assert.deepEqual(output, { stdout: "user-1\n", stderr: "" });
  }
});

test("at maxclients, calls share the connections that there are", async (t) => {
  const cache = await cacheOver(t, clients[0][1].standalone(redis.port));
  const before = await cache.increment("users", 50, "visits");
  await redis.call("CONFIG", "SET", "maxclients", 1);
  t.after(() => redis.call("CONFIG", "SET", "maxclients", 1000));
  const counts = await Promise.all(range(20).map(() => cache.increment("users", 50, "visits")));
  assert.equal(Math.max(...counts), before + 20);
});

test("a frozen Redis is a timeout, and calls work again after it", async (t) => {
  const caches = await openAll(t, { timeoutMs: 500 });
  for (const cache of caches) await until(() => cache.update("users", 1, { team: 1 }));
  redis.signal("SIGSTOP");
  try {
    await Promise.all(
      caches.map(async (cache) => {
        await assert.rejects(cache.update("users", 1, { team: 1 }), { code: "REDISTIMEOUT", outcomeUnknown: true });
        await assert.rejects(cache.get("users", 1), { code: "REDISTIMEOUT" });
        await assert.rejects(cache.update("users", 1, { team: 1 }), { code: /^REDIS/, outcomeUnknown: false });
      }),
    );
  } finally {
    redis.signal("SIGCONT");
  }
  for (const cache of caches) await until(() => cache.get("users", 1));
});

test("a stopped Redis is an error without a timeout, and no write waits for its return", async (t) => {
  const caches = await openAll(t);
  await redis.stop();
  for (const cache of caches) {
    await assert.rejects(cache.get("users", 1), { code: "REDISDOWN", message: /ECONNREFUSED/ });
    await assert.rejects(cache.sync(), { code: "REDISDOWN" });
    await assert.rejects(cache.increment("users", 99, "visits"), { code: "REDISDOWN", outcomeUnknown: false });
  }
  await redis.start();
  for (const cache of caches) assert.equal((await until(() => cache.get("users", 99, { fresh: true }))).visits, 0);
});
