/** Gathers the reads of one tick, sends them to their servers, and sees each to its answer. */

import { BatchQueue } from "./batch-queue";
import type { Connection } from "./connection";
import { fromClient, isError, type MycacheError, timedOut } from "./errors";
import { Peeker } from "./peeker";
import { Read } from "./read";
import { pauseAfter } from "./retries";
import type { Server } from "./server";
import type { Topology } from "./topology";
import type { Word } from "./words";

/** Unanswered reads are looked at after this long, and then at three times their age. */
const FIRST_LOOK_MS = 10;
/** A batch that takes this long has a slow miss in it. */
const SLOW_BATCH_MS = 90;
/** The module's errors for a read whose rows, with those of other reads, are more than it will hold. */
const TOO_MANY_ROWS = /^ERR the rows add up to|^OVERLOADED calls that wait for MySQL already hold/;

interface Lane {
  queue: BatchQueue;
  peeker: Peeker;
}

export class Reader {
  readonly #topology: Topology;
  readonly #timeoutMs: number;
  readonly #lanes = new Map<Server, Lane>();
  #gathered: Read[] = [];

  constructor(topology: Topology, timeoutMs: number) {
    this.#topology = topology;
    this.#timeoutMs = timeoutMs;
  }

  /** Takes the words of a read, without `MYCACHE.`. */
  read(words: Word[]): Promise<unknown> {
    return new Promise((resolve, reject) => {
      // Unlike nextTick, this also gathers the reads of all the requests that have just arrived.
      if (this.#gathered.length === 0) setImmediate(() => this.#sendGathered());
      this.#gathered.push(new Read(words, resolve, reject));
    });
  }

  #sendGathered(): void {
    const reads = this.#gathered;
    this.#gathered = [];
    this.#watch(reads, 0);
    void this.#route(reads);
  }

  async #route(reads: Read[]): Promise<void> {
    try {
      await this.#topology.prepare();
    } catch (error) {
      for (const read of reads) read.fail(error as MycacheError);
      return;
    }
    for (const read of reads) this.#enqueue(read, this.#topology.owner(read.routingWord));
  }

  #enqueue(read: Read, server: Server): void {
    read.server = server;
    this.#laneTo(server).queue.add(read);
  }

  #laneTo(server: Server): Lane {
    let lane = this.#lanes.get(server);
    if (!lane) {
      const queue = new BatchQueue(server.forReads, {
        send: (connection, command, reads) => this.#exchange(server, connection, command, reads),
        refuse: (reads, error) => this.#retryOrFail(server, reads, error),
      });
      lane = { queue, peeker: new Peeker(server, this.#timeoutMs) };
      this.#lanes.set(server, lane);
    }
    return lane;
  }

  async #exchange(server: Server, connection: Connection, command: Word[], reads: Read[]): Promise<void> {
    for (const read of reads) read.batchSize = reads.length;
    let replies: unknown[];
    try {
      replies = (await connection.send([command], "text", this.#timeoutMs)) as unknown[];
    } catch (error) {
      return this.#retryOrFail(server, reads, error as MycacheError);
    }
    reads.forEach((read, index) => {
      const reply = replies[index];
      if (isError(reply)) this.#retryOrFail(server, [read], fromClient(reply));
      else read.succeed(reply);
    });
  }

  #retryOrFail(server: Server, reads: Read[], error: MycacheError): void {
    const named = this.#topology.noteFailure(server, error);
    for (const read of reads) {
      if (read.isAnswered) continue;
      const splits = !read.goesAlone && TOO_MANY_ROWS.test(error.message);
      const pause = splits ? 0 : pauseAfter(error, read.failures++);
      read.goesAlone ||= splits;
      read.server = read.batchSize = undefined;
      const retry = () => (named ? this.#enqueue(read, named) : void this.#route([read]));
      if (pause === undefined) read.fail(error);
      else if (pause === 0) retry();
      else setTimeout(retry, pause);
    }
  }

  /** Peeks for the reads that are stuck, and fails them when their time is up. */
  #watch(reads: Read[], ageMs: number): void {
    const nextAgeMs = Math.min(Math.max(FIRST_LOOK_MS, 3 * ageMs), this.#timeoutMs);
    const look = () => {
      const open = reads.filter((read) => !read.isAnswered);
      if (open.length === 0) return;
      if (nextAgeMs === this.#timeoutMs) {
        const error = timedOut("Redis did not answer", this.#timeoutMs);
        return open.forEach((read) => read.fail(error));
      }
      for (const read of open) {
        const { server, batchSize } = read;
        const isStuck =
          batchSize === undefined ? server?.forReads.isExhausted : batchSize > 1 && nextAgeMs >= SLOW_BATCH_MS;
        if (server && isStuck) this.#laneTo(server).peeker.peek(read);
      }
      this.#watch(open, nextAgeMs);
    };
    // Whatever a read waits for has a timer of its own, which keeps the process alive.
    setTimeout(look, nextAgeMs - ageMs).unref();
  }
}
