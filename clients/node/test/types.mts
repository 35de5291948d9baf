// The package's declarations take each client, and give the types that the manual says. This is only compiled.
import { Cluster, Redis } from "ioredis";
import { Mycache, MycacheError, type Table } from "mycache";
import { createClient, createClientPool, createCluster, createSentinel } from "redis";

interface User {
  id: number;
  name: string;
}

const cache = new Mycache(new Redis(), { timeoutMs: 2000 });
new Mycache(new Cluster([]));
new Mycache(createClient());
new Mycache(createClientPool());
new Mycache(createCluster({ rootNodes: [] }));
new Mycache(createSentinel({ name: "main", sentinelRootNodes: [] }));
// @ts-expect-error A URL is no client.
new Mycache("redis://127.0.0.1");

export const user: User | null = await cache.get<User>("users", 1n);
// @ts-expect-error The row may be absent.
export const sure: User = await cache.get<User>("users", 1);
export const users: User[] = await cache.find<User>("users", { name: "Ada" }, { limit: 1 });
export const table: Table = await cache.sql("SELECT 1", [], { columns: true });
await cache.sql("SELECT ?, ?", [null, 1n]);
// @ts-expect-error Only a statement takes null.
await cache.query("team", [null]);
export const code = (error: unknown): string | false => error instanceof MycacheError && error.code;
await cache.insert("users", users[0]);
