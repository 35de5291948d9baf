import type { Driver } from "./driver";
import { ioredisDriver } from "./ioredis";
import { nodeRedisDriver } from "./node-redis";

/** Tells the clients apart by their methods, so that the package depends on neither. */
export function driverFor(client: unknown, timeoutMs: number): Driver {
  const methods = Object(client) as object;
  if ("callBuffer" in methods && "duplicate" in methods) return ioredisDriver(client as never, timeoutMs);
  if ("withTypeMapping" in methods) return nodeRedisDriver(client as never, timeoutMs);
  throw new TypeError("expected a client of ioredis 5 or later, or of node-redis 5 or later");
}
