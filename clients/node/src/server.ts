import { Connection } from "./connection";
import type { Address, Driver } from "./drivers/driver";
import { Pool } from "./pool";

export interface Limits {
  timeoutMs: number;
  connections: number;
}

/** The connections to one Redis server. Each kind of call has its own, so that none waits behind another kind. */
export class Server {
  /** Undefined outside a cluster, where the application's client knows the way. */
  readonly address: Address | undefined;
  readonly forReads: Pool;
  readonly forWrites: Pool;
  /** For SYNC and DRAIN. */
  readonly forWaits: Pool;
  /** For commands that Redis answers at once. */
  readonly forQuickCalls: Pool;
  readonly #pools: Pool[];

  constructor(driver: Driver, address: Address | undefined, { timeoutMs, connections }: Limits) {
    const pool = (size: number) => new Pool(() => Connection.open(driver, address, timeoutMs), size, timeoutMs);
    this.address = address;
    this.forReads = pool(connections);
    this.forWrites = pool(connections);
    this.forWaits = pool(connections);
    this.forQuickCalls = pool(1);
    this.#pools = [this.forReads, this.forWrites, this.forWaits, this.forQuickCalls];
  }

  renewConnections(): void {
    for (const pool of this.#pools) pool.renew();
  }

  close(): void {
    for (const pool of this.#pools) pool.close();
  }
}
