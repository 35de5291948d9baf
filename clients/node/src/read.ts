import type { MycacheError } from "./errors";
import type { Server } from "./server";
import type { Word } from "./words";

/** Makes the caller's result of a reply. It may throw, or give a promise. */
export type Convert = (reply: unknown) => unknown;

/** One GET, FIND, QUERY or SQL, on its way. Its first answer counts. */
export class Read {
  /** Without `MYCACHE.`. */
  readonly words: Word[];
  readonly result: Promise<unknown>;
  /** Where it is queued or has been sent. */
  server: Server | undefined;
  /** The size of the batch in which it is waiting for Redis, once it has been sent. */
  batchSize: number | undefined;
  /** Set once its rows did not fit a batch with others. */
  goesAlone = false;
  failures = 0;
  readonly #convert: Convert;
  readonly #onAnswer: () => void;
  #resolve!: (result: unknown) => void;
  #reject!: (error: unknown) => void;
  #isAnswered = false;

  constructor(words: Word[], convert: Convert, onAnswer: () => void) {
    this.words = words;
    this.#convert = convert;
    this.#onAnswer = onAnswer;
    this.result = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  get isAnswered(): boolean {
    return this.#isAnswered;
  }

  /** The word by which a cluster routes it. */
  get routingWord(): Word | undefined {
    const command = this.words[0];
    return this.words[command === "SQL" ? 1 : command === "FIND" ? 3 : 2];
  }

  /** FRESH is always the last word. */
  get canHit(): boolean {
    return this.words.at(-1) !== "FRESH";
  }

  succeed(reply: unknown): void {
    if (this.#isAnswered) return;
    try {
      this.#resolve(this.#convert(reply));
    } catch (error) {
      this.#reject(error);
    }
    this.#finish();
  }

  fail(error: MycacheError): void {
    if (this.#isAnswered) return;
    this.#reject(error);
    this.#finish();
  }

  #finish(): void {
    this.#isAnswered = true;
    this.#onAnswer();
  }
}
