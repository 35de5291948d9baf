/** When a call that is safe to repeat is tried again. */

import type { MycacheError } from "./errors";

/** These pass by themselves, as a slot moves or a replica takes over. */
const PASSING = new Set(["MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING"]);
const PAUSES_MS = [0, 0, 10, 30, 100, 300, 600];
/** A new connection, perhaps to a new primary, works at once or not at all. */
const RECONNECTION_PAUSES_MS = [0, 0];

/** How long to wait before the next try, or undefined to give up. */
export function pauseAfter(error: MycacheError, earlierFailures: number): number | undefined {
  if (PASSING.has(error.code)) return PAUSES_MS[earlierFailures];
  return error.code === "REDISDOWN" ? RECONNECTION_PAUSES_MS[earlierFailures] : undefined;
}
