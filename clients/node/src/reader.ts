/** Gathers the reads of one tick, sends them to their servers, and sees each to its answer. */

import { BatchQueue } from "./batch-queue";
import type { Calls } from "./calls";
import type { Connection } from "./connection";
import { fromClient, isError, type MycacheError } from "./errors";
import { Peeker } from "./peeker";
import type { Convert, Read } from "./read";
import { pauseAfter } from "./retries";
import type { Server } from "./server";
import { Tick } from "./tick";
import type { Topology } from "./topology";
import type { Word } from "./words";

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
  readonly #calls: Calls;
  #gathering: Tick | undefined;

  constructor(topology: Topology, calls: Calls, timeoutMs: number) {
    this.#topology = topology;
    this.#calls = calls;
    this.#timeoutMs = timeoutMs;
  }

  read(words: Word[], convert: Convert): Promise<unknown> {
    return (this.#gathering ??= this.#startGathering()).add(words, convert).result;
  }

  #startGathering(): Tick {
    this.#calls.started();
    const tick = new Tick(() => this.#calls.finished());
    // Unlike nextTick, this also gathers the reads of all the requests that have just arrived.
    setImmediate(() => {
      this.#gathering = undefined;
      tick.watch(this.#timeoutMs, (read, ageMs) => this.#peekIfStuck(read, ageMs));
      void this.#route(tick.reads);
    });
    return tick;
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

  #peekIfStuck(read: Read, ageMs: number): void {
    const { server, batchSize } = read;
    if (!server) return;
    const isStuck = batchSize === undefined ? server.forReads.isStalled : batchSize > 1 && ageMs >= SLOW_BATCH_MS;
    if (isStuck) this.#laneTo(server).peeker.peek(read);
  }
}
