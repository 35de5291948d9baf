import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { Mycache, MycacheError } from "mycache";
import { cacheOver, clients } from "./support/clients.mjs";
import { sql, startRedis } from "./support/servers.mjs";

await sql(`CREATE TABLE kinds (id BIGINT UNSIGNED PRIMARY KEY, big BIGINT, price DECIMAL(30, 2), ratio DOUBLE,
    wide DOUBLE(30, 0), at DATETIME(3), bytes BLOB, bits BIT(8), doc JSON, text TEXT, __proto__ JSON, \`a"]],[\` INT);
  CREATE TABLE tokens (id VARBINARY(16) PRIMARY KEY, n INT);
  CREATE TABLE pairs (a VARCHAR(30), b VARCHAR(30), n INT, PRIMARY KEY (a, b));
  CREATE TABLE changing (id INT PRIMARY KEY, v VARCHAR(9))`);
const catalog = ["kinds", "tokens", "pairs"].map((table) => `[table.${table}]\nwrite = "through"\n`).join("");
const queries = `[query.by_a]\nsql = "SELECT n FROM pairs WHERE a = ?"
  [query.by_both]\nsql = "SELECT n FROM pairs WHERE a = ? AND b = ?"`;
const redis = await startRedis([], catalog + queries);
const bytes = Buffer.from([0, 255, 13, 10, 128]);

for (const [name, make] of clients) {
  describe(name, () => {
    const open = (t) => cacheOver(t, make.standalone(redis.port));

    test("every kind of value comes back as it was written", async (t) => {
      const cache = await open(t);
      const row = {
        id: 2n ** 64n - 1n,
        big: -(2n ** 63n),
        price: "1234567890123456789012.50",
        ratio: 1.5e-20,
        wide: 2 ** 60,
        at: "2024-01-02 03:04:05.600",
        bytes,
        bits: Buffer.from([5]),
        doc: {
          ids: [2n ** 53n + 1n, 2 ** 53 - 1, -(2n ** 60n)],
          digits: "9007199254740993",
          ratio: 0.1234567890123456,
        },
        text: 'é😀 "9007199254740993" \\" 9007199254740993 \\',
        ["__proto__"]: { ["__proto__"]: 2n ** 62n },
        'a"]],[': null,
      };
      assert.equal(await cache.insert("kinds", { ...row, wide: 2n ** 60n }), row.id);
      for (let round = 0; round < 3; round++) {
        assert.deepEqual(await cache.get("kinds", row.id), row);
        assert.deepEqual(await cache.find("kinds", { id: row.id }), [row]);
        assert.deepEqual(await cache.sql("SELECT * FROM kinds WHERE id = ?", [row.id]), [row]);
      }
      assert.equal(await cache.get("kinds", row.id - 1n), null);
      assert.equal(await cache.increment("kinds", row.id, "big"), row.big + 1n);
      assert.equal(await cache.increment("kinds", row.id, "big", 2n ** 63n + 2n ** 53n), 2n ** 53n + 1n);
      assert.equal(await cache.increment("kinds", row.id, "big", -2), 2 ** 53 - 1);
      assert.equal(await cache.increment("kinds", row.id, "price", "0.25"), "1234567890123456789012.75");
      assert.equal(await cache.delete("kinds", row.id), true);
    });

    test("ids may be binary, composite, or spelled like options", async (t) => {
      const cache = await open(t);
      for (const id of [bytes, Buffer.from("text"), Buffer.alloc(0)]) {
        assert.deepEqual(await cache.insert("tokens", { id, n: true }), id);
        assert.deepEqual(await cache.get("tokens", new Uint8Array(id)), { id, n: 1 });
        assert.equal(await cache.delete("tokens", id), true);
      }
      for (const [a, b] of [
        ["JSON", "FRESH"],
        ["FIELDS", "UPSERT"],
        ["10000000000000000000", "7"],
      ]) {
        assert.deepEqual(await cache.insert("pairs", { a, b }), [a, b]);
        assert.equal(await cache.update("pairs", [a, b], { n: 2 }), true);
        assert.deepEqual(await cache.get("pairs", [a, b]), { a, b, n: 2 });
        assert.deepEqual(await cache.find("pairs", { b, a }), [{ a, b, n: 2 }]);
        assert.equal(await cache.delete("pairs", [a, b]), true);
      }
    });

    test("an error has the module's code, and fails only its own read", async (t) => {
      const cache = await open(t);
      const results = await Promise.allSettled([
        cache.get("nothing", 1),
        cache.get("users", "x"),
        cache.get("users", 1, { fields: ["nothing"] }),
        cache.get("users", 1, { fields: ["id"] }),
        cache.find("users", { visits: 1 }),
        cache.sql("SELECT NOW()"),
        cache.insert("users", { id: 1 }),
      ]);
      assert.deepEqual(
        results.map(({ value, reason }) => value ?? reason.code),
        ["NOTABLE", "BADID", "NOCOLUMN", { id: 1 }, "NOINDEX", "NOQUERY", "MYSQLERR"],
      );
      assert.ok(results[0].reason instanceof MycacheError);
      assert.equal(results[6].reason.outcomeUnknown, false);
    });
  });
}

const open = (t) => cacheOver(t, clients[0][1].standalone(redis.port));

test("a missing value is an error, although an option could stand in for it", async (t) => {
  const cache = await open(t);
  await cache.insert("pairs", { a: "short", b: "COLUMNS" });
  await assert.rejects(cache.get("pairs", "short"), { code: "BADID" });
  await assert.rejects(cache.get("pairs", "absent"), { code: "BADID" });
  assert.equal(await cache.get("pairs", ["absent", "too"]), null);
  await assert.rejects(cache.get("pairs", "absent", { fresh: true }), { code: "BADID" });
  await assert.rejects(cache.query("by_a"), /too few/);
  await assert.rejects(cache.query("by_both"), /too few/);
  await assert.rejects(cache.sql("SELECT n FROM pairs WHERE a = ?"), /has 1 \? for 0 parameter/);
  await assert.rejects(cache.sql("SELECT n FROM pairs WHERE a = ?", ["a", "FRESH"]), /has 1 \? for 2 parameter/);
});

test("a statement's numbers and nulls mean what they do with a driver", async (t) => {
  const cache = await open(t);
  const one = async (columns, parameters) =>
    (await cache.sql(`SELECT ${columns} FROM users WHERE id = 9`, parameters))[0];
  assert.deepEqual(await one("id + ? a, id-? b, id * ? c", [2n ** 60n, -1, 0.5]), {
    a: 2n ** 60n + 9n,
    b: 10,
    c: "4.5",
  });
  assert.deepEqual(await one("GREATEST(id, ?) a, COALESCE(?, id) b, id + ? c", [10, null, true]), {
    a: 10,
    b: 9,
    c: 10,
  });
  assert.deepEqual(await one("'?''\\'?' `?`, /* ? ' */ ? b # ?\n, id + ? c -- ?\n", ["' OR ? --", 1]), {
    "?": "?''?",
    b: "' OR ? --",
    c: 10,
  });
});

test("a value that would not arrive as it is meant is a TypeError", async (t) => {
  const cache = await open(t);
  for (const id of [2 ** 53, -1e21, NaN, null, undefined, {}, [], [[1]], new Date(), "\ud800"]) {
    await assert.rejects(cache.get("users", id), TypeError);
    await assert.rejects(cache.delete("users", id), TypeError);
  }
  for (const name of [2 ** 53, new Map(), new Date(), () => {}]) {
    await assert.rejects(cache.update("users", 1, { name }), TypeError);
  }
  await assert.rejects(cache.get("pairs", "a", "b"), /expected an object with options/);
  await assert.rejects(cache.find("users", "team", 1), /expected an object with the columns/);
  await assert.rejects(cache.find("users", {}), TypeError);
  await assert.rejects(cache.find("users", { team: undefined }), TypeError);
  assert.throws(() => new Mycache("redis://127.0.0.1"), /expected a client/);
  assert.throws(() => new Mycache(redis.admin, { connections: 0 }), /connections must be/);
});

test("columns of one name need the columns option", async (t) => {
  const cache = await open(t);
  const statement = "SELECT a.id, b.id FROM users a, users b WHERE a.id = ? AND b.id = ?";
  await assert.rejects(cache.sql(statement, [1, 2]), /two columns are named 'id'/);
  const id = { name: "id", type: "int" };
  assert.deepEqual(await cache.sql(statement, [1, 2], { columns: true }), { columns: [id, id], rows: [[1, 2]] });
});

test("a write says if there was no row, and upsert makes one", async (t) => {
  const cache = await open(t);
  assert.equal(await cache.update("tokens", "a", { n: 1 }), false);
  assert.equal(await cache.increment("tokens", "a", "n"), null);
  assert.equal(await cache.delete("tokens", "a"), false);
  assert.equal(await cache.update("tokens", "a", { n: 1 }, { upsert: true }), true);
  assert.equal(await cache.increment("tokens", "b", "n", 5, { upsert: true }), 5);
});

test("rows follow a change of the columns, and callers share no object", async (t) => {
  const cache = await open(t);
  await sql("INSERT INTO changing VALUES (1, 'abc')");
  const [one, other] = await Promise.all([cache.get("changing", 1), cache.get("changing", 1)]);
  one.v = "changed";
  assert.deepEqual(other, { id: 1, v: "abc" });
  await sql("ALTER TABLE changing MODIFY v VARBINARY(9)");
  await cache.sync();
  assert.deepEqual(await cache.get("changing", 1), { id: 1, v: Buffer.from("abc") });
});

test("fresh reads MySQL", async (t) => {
  const cache = await open(t);
  await cache.get("users", 150);
  await sql("SET sql_log_bin = 0; UPDATE users SET name = 'unlogged' WHERE id = 150; SET sql_log_bin = 1");
  assert.equal((await cache.get("users", 150, { fresh: true })).name, "unlogged");
});
