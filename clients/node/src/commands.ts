/** The calls that are not batched: writes, SYNC and DRAIN. */

import { setImmediate as nextTick, setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "./connection";
import { leavesOutcomeUnknown, type MycacheError } from "./errors";
import { pauseAfter } from "./retries";
import type { Server } from "./server";
import type { Topology } from "./topology";
import type { Word } from "./words";

/** The module too gives SYNC and DRAIN this many times as long as other calls. */
const PATIENCE = 10;

export class Commands {
  readonly #topology: Topology;
  readonly #timeoutMs: number;
  readonly #unsent = new Map<string, Promise<void>>();

  constructor(topology: Topology, timeoutMs: number) {
    this.#topology = topology;
    this.#timeoutMs = timeoutMs;
  }

  /** Once a write has been sent, only a redirect sends it again. */
  async write(words: Word[]): Promise<unknown> {
    let redirect: { to: Server; isAsk: boolean } | undefined;
    for (let failures = 0; ; failures++) {
      if (!redirect) await this.#topology.prepare();
      const server = redirect?.to ?? this.#topology.owner(words[0] === "MYCACHE.INSERT" ? undefined : words[2]);
      let wasSent = false;
      try {
        return await server.forWrites.use((connection) => {
          wasSent = true;
          return connection.send(redirect?.isAsk ? [["ASKING"], words] : [words], "exact", this.#timeoutMs);
        });
      } catch (thrown) {
        const error = thrown as MycacheError;
        const to = this.#topology.noteFailure(server, error);
        const pause = to || !wasSent ? pauseAfter(error, failures) : undefined;
        if (wasSent) error.outcomeUnknown = leavesOutcomeUnknown(error);
        if (pause === undefined) throw error;
        redirect = to && { to, isAsk: error.code === "ASK" };
        await sleep(pause);
      }
    }
  }

  /** Sends a command to every primary. The callers of one tick share it. */
  broadcast(command: string): Promise<void> {
    let shared = this.#unsent.get(command);
    if (!shared) {
      shared = nextTick().then(() => {
        this.#unsent.delete(command);
        return this.#sendToPrimaries(command);
      });
      this.#unsent.set(command, shared);
    }
    return shared;
  }

  async #sendToPrimaries(command: string): Promise<void> {
    const send = (connection: Connection) => connection.send([[command]], "text", PATIENCE * this.#timeoutMs);
    const sendTo = (server: Server) =>
      server.forWaits.use(send).catch((error: MycacheError) => {
        this.#topology.noteFailure(server, error);
        throw error;
      });
    for (let failures = 0; ; failures++) {
      try {
        await Promise.all((await this.#topology.primaries()).map(sendTo));
        return;
      } catch (error) {
        const pause = pauseAfter(error as MycacheError, failures);
        if (pause === undefined) throw error;
        await sleep(pause);
      }
    }
  }
}
