// What must hold on every kind of deployment.
import assert from "node:assert/strict";
import { range, sql, until, whileLocked } from "./servers.mjs";

export async function readsAndWritesWork(cache) {
  const ids = range(200);
  const users = await Promise.all(ids.map((id) => cache.get("users", id, { fields: ["name"] })));
  assert.deepEqual(
    users,
    ids.map((id) => ({ name: `user-${id}` })),
  );
  assert.deepEqual(await cache.find("users", { team: 3 }, { fields: ["id"], limit: 2 }), [{ id: 3 }, { id: 13 }]);
  assert.deepEqual(await cache.query("team", [4]), [{ id: 4 }, { id: 14 }]);
  assert.deepEqual(await cache.query("first"), [{ name: "user-1" }]);
  assert.deepEqual(await cache.sql("SELECT name FROM users WHERE id = ?", 5), [{ name: "user-5" }]);

  const id = await cache.insert("users", { name: "new", team: null, visits: undefined });
  assert.deepEqual(await cache.get("users", id), { id, name: "new", team: null, visits: 0 });
  assert.equal(await cache.update("users", id, { name: null, team: 77 }), true);
  assert.equal(await cache.increment("users", id, "visits"), 1);
  assert.deepEqual(await cache.get("users", id), { id, name: null, team: 77, visits: 1 });
  assert.equal(await cache.delete("users", id), true);
  assert.equal(await cache.get("users", id), null);

  const some = range(12);
  const counts = await Promise.all(some.map((id) => cache.increment("queued", id, "n", 2)));
  await cache.drain();
  assert.deepEqual(
    (await sql("SELECT n FROM queued WHERE id <= 12 ORDER BY id")).map((row) => row.n),
    counts,
  );

  await sql("UPDATE users SET visits = ? WHERE id <= 12", [id]);
  await cache.sync();
  for (const user of await Promise.all(some.map((id) => cache.get("users", id)))) assert.equal(user.visits, id);
}

/** A write that was sent again would wait for the lock too, and never fail. */
export async function aLostWriteIsNotRepeated(cache, servers) {
  await whileLocked("BEGIN; SELECT * FROM users WHERE id = 100 FOR UPDATE", async () => {
    const failed = assert.rejects(cache.increment("users", 100, "visits"), { code: "REDISDOWN", outcomeUnknown: true });
    await until(async () => {
      for (const server of servers) {
        const id = (await server.call("CLIENT", "LIST")).match(/^id=(\d+) .* flags=b .* cmd=mycache.incrby/m)?.[1];
        if (id) return server.call("CLIENT", "KILL", "ID", id);
      }
    });
    await failed;
  });
  assert.equal(await cache.update("users", 100, { team: 0 }), true);
  assert.equal((await cache.get("users", 100, { fresh: true })).visits, 0);
}
