/**
 * Answers the reads that are cached but stuck: behind slow misses on every connection, or beside one in their batch.
 *
 * Inside MULTI the module never waits. It answers the hits, and starts to fetch the misses, so a later peek finds
 * those too. A read stays in its queue or its batch meanwhile, so a peek that fails changes nothing.
 */

import { BatchQueue } from "./batch-queue";
import { isError, type MycacheError } from "./errors";
import type { Read } from "./read";
import type { Server } from "./server";

export class Peeker {
  readonly #queue: BatchQueue;
  #isForbidden = false;

  constructor(server: Server, timeoutMs: number) {
    this.#queue = new BatchQueue(server.forQuickCalls, {
      refuse: () => undefined,
      send: async (connection, command, reads) => {
        try {
          const [replies] = (await connection.send([["MULTI"], command, ["EXEC"]], "text", timeoutMs)) as [unknown];
          if (!Array.isArray(replies)) return;
          for (const [index, reply] of replies.entries()) if (!isError(reply)) reads[index]?.succeed(reply);
        } catch (error) {
          if ((error as MycacheError).code === "NOPERM") this.#isForbidden = true;
        }
      },
    });
  }

  peek(read: Read): void {
    if (read.canHit && !this.#isForbidden) this.#queue.add(read);
  }
}
