// Throwaway Redis servers with the module, and a database in the MySQL that tests/shell/node has started.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import Redis from "ioredis5";
import mysql from "mysql2/promise";

export const [host, password, tls] = ["127.0.0.1", "secret", { ca: readFileSync("cert.pem", "utf8") }];
const database = `test_${process.pid}`;
const endings = [];
after(() => Promise.all(endings.map((end) => end())));
export const atEnd = (end) => endings.push(end);

/** Polls until `check` gives something, and does not throw. */
export async function until(check) {
  const deadline = Date.now() + 90_000;
  for (;;) {
    try {
      const found = await check();
      if (found) return found;
      throw new Error(`never true: ${check}`);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(10);
  }
}

async function connectMysql(options) {
  const socketPath = process.env.MYSQL_SOCKET;
  const connection = await mysql.createConnection({ socketPath, user: "root", multipleStatements: true, ...options });
  atEnd(() => connection.destroy());
  return connection;
}

const root = await connectMysql();
export const sql = async (text, values) => (await root.query(text, values))[0];
await sql(`CREATE DATABASE ${database} CHARACTER SET utf8mb4; USE ${database};
  CREATE USER ${database}@'${host}' IDENTIFIED BY 'demo';
  GRANT ALL ON ${database}.* TO ${database}@'${host}';
  GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO ${database}@'${host}';
  CREATE TABLE users (id INT PRIMARY KEY AUTO_INCREMENT, name VARCHAR(50), team INT, visits INT DEFAULT 0, KEY (team, name));
  CREATE TABLE slow (id INT PRIMARY KEY);
  CREATE TABLE queued (id INT PRIMARY KEY, n INT)`);
await sql("INSERT INTO users (id, name, team) VALUES ?", [range(200).map((id) => [id, `user-${id}`, id % 10])]);
await sql("INSERT INTO slow VALUES ?; INSERT INTO queued VALUES ?", [
  range(200).map((id) => [id]),
  range(200).map((id) => [id, 0]),
]);

export function range(count) {
  return Array.from({ length: count }, (_, index) => index + 1);
}

/** Holds the locks of `statement` while `work` runs. */
export async function whileLocked(statement, work) {
  const connection = await connectMysql({ database });
  await connection.query(statement);
  try {
    return await work();
  } finally {
    await connection.query("ROLLBACK; UNLOCK TABLES");
    await connection.end();
  }
}

let nextPort = 10000 + (process.pid % 99) * 100;

/** Never the same twice, and below the range of the kernel's own choices, so that nothing else takes it first. */
export async function freePort() {
  return until(async () => {
    const server = createServer().listen(nextPort++, host);
    await once(server, "listening");
    const { port } = server.address();
    await once(server.close(), "close");
    return port;
  });
}

/** Starts a server that wants TLS and a password. */
export async function startServer(lines, flags = []) {
  const [dir, port] = [mkdtempSync(join(tmpdir(), "redis-")), await freePort()];
  const common = `bind ${host}\nport 0\ntls-port ${port}\ndir ${dir}\nlogfile log\nrequirepass ${password}
    tls-cert-file ${resolve("cert.pem")}\ntls-key-file ${resolve("key.pem")}\ntls-ca-cert-file ${resolve("cert.pem")}
    tls-auth-clients no\ntls-replication yes`;
  writeFileSync(join(dir, "redis.conf"), [common, ...lines].join("\n"));
  const admin = new Redis({ host, port, password, tls, retryStrategy: () => 20, maxRetriesPerRequest: null });
  admin.on("error", () => {});
  let child;
  const server = {
    port,
    admin,
    call: (...words) => admin.call(...words),
    signal: (name) => child.kill(name),
    async start() {
      // Debian's redis-tools holds the server as redis-check-rdb, and the program acts on the name it is run by.
      const program = process.env.MYCACHE_REDIS_SERVER ?? "redis-check-rdb";
      child = spawn(program, [join(dir, "redis.conf"), ...flags], { argv0: "redis-server", stdio: "ignore" });
      const died = once(child, "exit").then(() => Promise.reject(new Error(readFileSync(join(dir, "log"), "utf8"))));
      await Promise.race([admin.ping(), died]);
    },
    async stop() {
      if (child.kill("SIGKILL")) await once(child, "exit");
    },
    /** A number from INFO, such as `info("clients", "blocked_clients:")`. */
    info: async (section, label) => Number((await admin.info(section)).split(label)[1]?.match(/\d+/) ?? 0),
    batches: () => server.info("commandstats", "cmdstat_mycache.batch:calls="),
    blocked: () => server.info("clients", "blocked_clients:"),
    clients: () => server.info("clients", "connected_clients:"),
  };
  atEnd(() => (admin.disconnect(), server.stop()));
  await server.start();
  return server;
}

/** After its first copy, a replica writes its append-only file anew. Until then it would refuse queued writes. */
export async function untilReplicating(replica) {
  await until(async () => (await replica.admin.info("replication")).includes("master_link_status:up"));
  await until(async () => !/aof_rewrite_(in_progress|scheduled):1/.test(await replica.admin.info("persistence")));
}

/** The same with the module. Calls wait for MySQL for as long as a test holds its lock. */
export async function startRedis(lines = [], catalog = "") {
  const file = join(mkdtempSync(join(tmpdir(), "catalog-")), "catalog.toml");
  writeFileSync(
    file,
    `[table.users]\nwrite = "through"\n[table.queued]\nwrite = "behind"
    [query.team]\nsql = "SELECT id FROM users WHERE team = ? ORDER BY id LIMIT 2"
    [query.first]\nsql = "SELECT name FROM users WHERE id = 1"\n${catalog}`,
  );
  const server = await startServer([
    `save ""\nappendonly yes\nappendfsync no\nmasterauth ${password}\nrepl-diskless-sync-delay 0`,
    `loadmodule ${process.env.MYCACHE_MODULE}\nmycache.sql yes\nmycache.timeout-ms 60000\nmycache.catalog ${file}`,
    `mycache.url mysql://${database}:demo@${host}:${process.env.MYSQL_PORT}/${database}`,
    ...lines,
  ]);
  await until(() => server.call("MYCACHE.SYNC"));
  return server;
}
