import type { MycacheError } from "./errors";
import type { Server } from "./server";
import type { Word } from "./words";

/** One GET, FIND, QUERY or SQL, on its way. Its first answer counts. */
export class Read {
  /** Where it is queued or has been sent. */
  server: Server | undefined;
  /** The size of the batch in which it is waiting for Redis, once it has been sent. */
  batchSize: number | undefined;
  /** Set once its rows did not fit a batch with others. */
  goesAlone = false;
  failures = 0;
  #isAnswered = false;

  constructor(
    readonly words: Word[],
    private readonly resolve: (reply: unknown) => void,
    private readonly reject: (error: MycacheError) => void,
  ) {}

  get isAnswered(): boolean {
    return this.#isAnswered;
  }

  /** The word by which a cluster routes it. */
  get routingWord(): Word | undefined {
    const [command] = this.words;
    return this.words[command === "SQL" ? 1 : command === "FIND" ? 3 : 2];
  }

  /** FRESH is always the last word. */
  get canHit(): boolean {
    return this.words.at(-1) !== "FRESH";
  }

  succeed(reply: unknown): void {
    this.#isAnswered = true;
    this.resolve(reply);
  }

  fail(error: MycacheError): void {
    this.#isAnswered = true;
    this.reject(error);
  }
}
