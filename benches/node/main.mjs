// The Node package beside what an application would write by hand: node main.mjs REDIS_PORT MYSQL_PORT
// docs/performance.md describes the method.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import Redis from "ioredis";
import { Mycache } from "mycache";
import mysql from "mysql2/promise";
import { createClient } from "redis";

const [redisPort, mysqlPort] = process.argv.slice(2).map(Number);
const [host, REQUESTS, TRIALS, WARM_UPS] = ["127.0.0.1", 500, 61, 20];
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

const ioredis = new Redis({ host, port: redisPort, enableAutoPipelining: true });
const nodeRedis = await createClient({ socket: { host, port: redisPort } }).connect();
const clients = {
  ioredis: { client: ioredis, send: (...words) => ioredis.call(...words) },
  "node-redis": { client: nodeRedis, send: (...words) => nodeRedis.sendCommand(words) },
};
const login = { host, port: mysqlPort, user: "app", password: "demo", database: "app", dateStrings: true };
const pools = [10, 50].map((connectionLimit) => mysql.createPool({ ...login, connectionLimit }));

function cacheAside(client, send, pool) {
  return async (id) => {
    const cached = await client.get(`user:${id}`);
    if (cached !== null) return JSON.parse(cached);
    const [[row]] = await pool.execute("SELECT * FROM users WHERE id = ?", [id]);
    // The request need not wait for this.
    void send("SET", `user:${id}`, JSON.stringify(row), "EX", "3600");
    return row;
  };
}

/** Starts all requests at once, and has the application GET a key of its own meanwhile. Gives times in ms. */
async function burst(client, read, firstId) {
  let [isOver, worstGet] = [false, 0];
  const start = performance.now();
  const requests = Promise.all(
    Array.from({ length: REQUESTS }, async (_, index) => {
      assert.equal((await read(firstId + index)).id, firstId + index);
      return performance.now() - start;
    }),
  ).finally(() => (isOver = true));
  while (!isOver) {
    const sent = performance.now();
    await client.get("session");
    worstGet = Math.max(worstGet, performance.now() - sent);
    await sleep(1);
  }
  const times = await requests;
  return { request: median(times), last: Math.max(...times), worstGet };
}

/** Gives the time of one request, with none beside it. */
async function oneByOne(client, read, firstId) {
  const start = performance.now();
  for (let id = firstId; id < firstId + REQUESTS; id++) assert.equal((await read(id)).id, id);
  return { request: (performance.now() - start) / REQUESTS };
}

/** Runs the ways in turn, and prints a row for each. The first is the package. */
async function compare(title, client, ways, run, nextIds) {
  const results = Object.fromEntries(Object.keys(ways).map((name) => [name, []]));
  for (let trial = -WARM_UPS; trial < TRIALS; trial++) {
    for (const [name, read] of Object.entries(ways)) {
      const result = await run(client, read, nextIds());
      if (trial >= 0) results[name].push(result);
      await client.ping();
      await sleep(10);
    }
  }
  const figure = (name, field) => median(results[name].map((result) => result[field]));
  const shown = (ms) => (ms === undefined ? "" : `${ms.toPrecision(3)} ms`);
  const beside = (name, field) => {
    const [own, other] = [figure("the package", field), figure(name, field)];
    return name === "the package" || !own ? shown(other) : `${shown(other)}, ${(other / own).toFixed(2)}x`;
  };
  for (const name of Object.keys(ways)) {
    const cells = [title, name, beside(name, "request"), beside(name, "last"), shown(figure(name, "worstGet"))];
    console.log(`| ${cells.join(" | ")} |`);
  }
}

const roundTrip = await oneByOne(ioredis, async (id) => (await pools[0].query("DO 0"), { id }), 1);
console.log(`A round trip to MySQL takes ${roundTrip.request.toFixed(2)} ms.\n`);
console.log("| Load | Way | Median request | Last request | Worst GET meanwhile |\n|---|---|---|---|---|");
let lastId = 1;
const [unread, same] = [() => (lastId += REQUESTS), () => 1];
for (const [name, { client, send }] of Object.entries(clients)) {
  const cache = new Mycache(client);
  const own = { "the package": (id) => cache.get("users", id) };
  const plain = { "plain calls": async (id) => JSON.parse(await send("MYCACHE.GET", "users", String(id), "JSON")) };
  const aside = { "cache-aside": cacheAside(client, send, pools[0]) };
  const wideAside = { "cache-aside, 50 connections": cacheAside(client, send, pools[1]) };
  await compare(`${name}, cold`, client, { ...own, ...aside, ...wideAside }, burst, unread);
  await compare(`${name}, warm`, client, { ...own, ...plain, ...aside }, burst, same);
  await compare(`${name}, warm, one by one`, client, { ...own, ...plain }, oneByOne, same);
}
await Promise.all([ioredis.quit(), nodeRedis.close(), ...pools.map((pool) => pool.end())]);
