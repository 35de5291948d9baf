import type { Connection } from "./connection";
import type { MycacheError } from "./errors";
import type { Pool } from "./pool";
import type { Read } from "./read";
import type { Word } from "./words";

/** Far below the module's limit. In a burst, Redis and MySQL then work on one batch while Node encodes or decodes another. */
const MOST_READS = 128;
const MOST_BYTES = 1 << 20;

export interface Carrier {
  /** Sends the BATCH `command`, and deals with its replies and its errors. */
  send(connection: Connection, command: Word[], reads: Read[]): Promise<void>;
  /** These reads got no connection. */
  refuse(reads: Read[], error: MycacheError): void;
}

/** Reads that wait for a connection. Whichever connection comes free first takes them, as one BATCH. */
export class BatchQueue {
  readonly #pool: Pool;
  readonly #carrier: Carrier;
  readonly #waiting: Read[] = [];
  #hasAsked = false;

  constructor(pool: Pool, carrier: Carrier) {
    this.#pool = pool;
    this.#carrier = carrier;
  }

  add(read: Read): void {
    this.#waiting.push(read);
    this.#askForConnection();
  }

  #askForConnection(): void {
    if (this.#hasAsked || this.#waiting.length === 0) return;
    this.#hasAsked = true;
    // The caller first adds the rest of its reads.
    queueMicrotask(() => {
      this.#pool
        .use((connection) => this.#sendNext(connection))
        .catch((error: MycacheError) => {
          this.#hasAsked = false;
          this.#carrier.refuse(this.#waiting.splice(0), error);
        });
    });
  }

  async #sendNext(connection: Connection): Promise<void> {
    const command: Word[] = ["MYCACHE.BATCH"];
    const reads: Read[] = [];
    let [taken, bytes] = [0, 0];
    for (const read of this.#waiting) {
      if (reads.length === MOST_READS || bytes > MOST_BYTES || (read.goesAlone && reads.length > 0)) break;
      taken++;
      if (read.isAnswered) continue;
      reads.push(read);
      command.push(String(read.words.length));
      for (const word of read.words) {
        command.push(word);
        bytes += word.length;
      }
      if (read.goesAlone) break;
    }
    this.#waiting.splice(0, taken);
    this.#hasAsked = false;
    this.#askForConnection();
    if (reads.length > 0) await this.#carrier.send(connection, command, reads);
  }
}
