// mycache from node-redis, on the demo's database.
import process from "node:process";
import { createClient } from "redis";

const client = await createClient({ url: `redis://127.0.0.1:${process.env.REDIS_PORT ?? 6379}` }).connect();
// All calls share this one connection, so a miss holds up those behind it. Give mycache a connection of its own.
const cache = await client.duplicate().connect();

/** @type {(line: string) => void} */
const print = (line) => void process.stdout.write(`${line}\n`);

/** @type {{name: string}} */
const user = JSON.parse(await cache.sendCommand(["MYCACHE.GET", "users", "1", "JSON"]));
print(user.name);

if ((await cache.sendCommand(["MYCACHE.GET", "users", "9"])) === null) {
  print("no user 9");
}

/** @type {{item: string}[]} */
const lines = JSON.parse(await cache.sendCommand(["MYCACHE.QUERY", "user_orders", "1", "JSON"]));
print(lines.map((line) => line.item).join(" "));

// One call fetches its misses together. Promise.all would fetch them one by one, and multi() would refuse them.
/** @type {string[]} */
const rows = await cache.sendCommand(["MYCACHE.MGETJSON", "users", "1", "2"]);
print(rows.map((row) => JSON.parse(row).name).join(" "));

await cache.sendCommand(["MYCACHE.GET", "missing", "1"]).catch((error) => print(error.message.split(" ")[0]));

await Promise.all([cache.close(), client.close()]);
