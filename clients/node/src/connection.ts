import type { Address, Driver, Link, Replies } from "./drivers/driver";
import { fromClient, isConnectionFailure } from "./errors";
import { within } from "./timing";
import type { Word } from "./words";

/** One connection, whichever client makes it. Each wait has a limit, and each error is a MycacheError. */
export class Connection {
  readonly #link: Link;
  #isClosed = false;

  private constructor(link: Link) {
    this.#link = link;
  }

  static async open(driver: Driver, address: Address | undefined, timeoutMs: number): Promise<Connection> {
    let link: Link | undefined;
    try {
      link = await within(timeoutMs, "found no server", driver.link(address));
      await within(timeoutMs, "could not connect to Redis", link.open());
      return new Connection(link);
    } catch (error) {
      link?.destroy();
      throw fromClient(error);
    }
  }

  get isUsable(): boolean {
    return !this.#isClosed && this.#link.isUsable();
  }

  /** Sends the commands together, and gives the last one's reply. */
  async send(commands: Word[][], replies: Replies, timeoutMs: number): Promise<unknown> {
    try {
      const all = Promise.all(commands.map((words) => this.#link.send(words, replies)));
      return (await within(timeoutMs, "Redis did not answer", all)).at(-1);
    } catch (thrown) {
      const error = fromClient(thrown);
      // After one of several commands has failed, the others may still be running.
      if (isConnectionFailure(error) || commands.length > 1) this.close();
      throw error;
    }
  }

  close(): void {
    if (!this.#isClosed) this.#link.destroy();
    this.#isClosed = true;
  }
}
