import type { Connection } from "./connection";
import { closed, type MycacheError, timedOut } from "./errors";

const STALLED_MS = 5;

interface Waiter {
  resolve(connection: Connection): void;
  reject(error: MycacheError): void;
  timer: NodeJS.Timeout;
}

/** A bounded number of connections to one server, each lent to one caller at a time. They are opened when needed. */
export class Pool {
  readonly #open: () => Promise<Connection>;
  readonly #size: number;
  readonly #timeoutMs: number;
  readonly #idle: Connection[] = [];
  /** With each, whether it is to be kept when it comes back. */
  readonly #lent = new Map<Connection, boolean>();
  /** In order of arrival. */
  readonly #waiters = new Set<Waiter>();
  #opening = 0;
  #lastLentAt = 0;
  #isClosed = false;

  constructor(open: () => Promise<Connection>, size: number, timeoutMs: number) {
    this.#open = open;
    this.#size = size;
    this.#timeoutMs = timeoutMs;
  }

  /** Whether every connection is lent out, and none has changed hands lately. */
  get isStalled(): boolean {
    const isExhausted = this.#lent.size > 0 && this.#idle.length === 0 && this.#opening === 0;
    return isExhausted && performance.now() - this.#lastLentAt > STALLED_MS;
  }

  async use<T>(work: (connection: Connection) => Promise<T>): Promise<T> {
    if (this.#isClosed) throw closed();
    const connection = this.#takeIdle() ?? (await this.#wait());
    this.#lastLentAt = performance.now();
    try {
      return await work(connection);
    } finally {
      if (this.#lent.get(connection)) this.#idle.push(connection);
      else connection.close();
      this.#lent.delete(connection);
      this.#serve();
    }
  }

  /** Closes each connection as soon as it is free. Later callers get new ones. */
  renew(): void {
    for (const connection of this.#idle.splice(0)) connection.close();
    for (const connection of this.#lent.keys()) this.#lent.set(connection, false);
  }

  /** Closes all connections now, and any that is still being opened once it is. */
  close(): void {
    this.#isClosed = true;
    for (const waiter of this.#waiters) this.#dismiss(waiter).reject(closed());
    for (const connection of [...this.#idle.splice(0), ...this.#lent.keys()]) connection.close();
  }

  #takeIdle(): Connection | undefined {
    while (this.#idle.at(-1)?.isUsable === false) this.#idle.pop()?.close();
    const connection = this.#idle.pop();
    if (connection) this.#lent.set(connection, true);
    return connection;
  }

  #wait(): Promise<Connection> {
    return new Promise((resolve, reject) => {
      const giveUp = () => this.#dismiss(waiter).reject(timedOut("got no connection to Redis", this.#timeoutMs));
      const waiter = { resolve, reject, timer: setTimeout(giveUp, this.#timeoutMs) };
      this.#waiters.add(waiter);
      this.#serve();
    });
  }

  #dismiss(waiter: Waiter): Waiter {
    clearTimeout(waiter.timer);
    this.#waiters.delete(waiter);
    return waiter;
  }

  #serve(): void {
    for (const waiter of this.#waiters) {
      const connection = this.#takeIdle();
      if (!connection) break;
      this.#dismiss(waiter).resolve(connection);
    }
    while (this.#opening < this.#waiters.size && this.#opening + this.#lent.size < this.#size) void this.#grow();
  }

  async #grow(): Promise<void> {
    this.#opening++;
    try {
      const connection = await this.#open();
      this.#opening--;
      if (this.#isClosed) return connection.close();
      this.#lendNew(connection);
    } catch (error) {
      this.#opening--;
      // While another connection works, as at Redis's maxclients, the waiters can have that one.
      if (this.#lent.size > 0 || this.#opening > 0) return;
      for (const waiter of this.#waiters) this.#dismiss(waiter).reject(error as MycacheError);
    }
  }

  #lendNew(connection: Connection): void {
    const [waiter] = this.#waiters;
    if (!waiter) return void this.#idle.push(connection);
    this.#lent.set(connection, true);
    this.#dismiss(waiter).resolve(connection);
    this.#serve();
  }
}
