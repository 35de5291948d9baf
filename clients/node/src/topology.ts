/** Which server gets a call. In a cluster, the slots come from CLUSTER SLOTS, and again after each sign of a change. */

import slotOf from "cluster-key-slot";
import { type Address, type Driver, parseAddress } from "./drivers/driver";
import { fromClient, isConnectionFailure, MycacheError } from "./errors";
import { type Limits, Server } from "./server";
import type { Word } from "./words";

const SLOTS = 16384;
type Endpoint = [host: string | null, port: string | number];
type SlotRange = [first: string | number, last: string | number, primary: Endpoint];

export class Topology {
  readonly #driver: Driver;
  readonly #limits: Limits;
  readonly #servers = new Map<string, Server>();
  /** The primary of each slot. */
  #owners: Server[] = [];
  #primaries: Server[] = [];
  #isCurrent = false;
  #refreshing: Promise<void> | undefined;
  #isClosed = false;
  readonly #stopListening: () => void;

  constructor(driver: Driver, limits: Limits) {
    this.#driver = driver;
    this.#limits = limits;
    if (!driver.cluster) this.#primaries = [this.#serverAt(undefined)];
    this.#stopListening = driver.onEnd(() => this.#servers.forEach((server) => server.renewConnections()));
  }

  /** Call this before `owner`. */
  async prepare(): Promise<void> {
    if (!this.#isCurrent) await this.#refresh();
  }

  /** The server for a call that is routed by this word. */
  owner(word: Word | undefined): Server {
    const owner = this.#driver.cluster && word !== undefined ? this.#owners[slotOf(word)] : undefined;
    return owner ?? (this.#primaries[Math.floor(Math.random() * this.#primaries.length)] as Server);
  }

  /** Asks anew each time, because a SYNC that missed a new shard would break its promise. */
  async primaries(): Promise<readonly Server[]> {
    await this.#refresh();
    return this.#primaries;
  }

  /** Learns from an error that `server` gave. If it is a redirect, gives the server that it names. */
  noteFailure(server: Server, error: MycacheError): Server | undefined {
    // After a failover, the other connections lead to the former primary too.
    if (isConnectionFailure(error) || error.code === "READONLY") server.renewConnections();
    if (isConnectionFailure(error) || ["MOVED", "CLUSTERDOWN", "READONLY"].includes(error.code))
      this.#isCurrent = false;
    const endpoint = /^(?:MOVED|ASK) \d+ (\S+)/.exec(error.message)?.[1];
    if (!this.#driver.cluster || endpoint === undefined) return undefined;
    const { host, port } = parseAddress(endpoint);
    return this.#serverAt(this.#reachable([host, port], server));
  }

  close(): void {
    this.#isClosed = true;
    this.#stopListening();
    for (const server of this.#servers.values()) server.close();
  }

  #serverAt(address: Address | undefined): Server {
    const name = address ? `${address.host}:${address.port}` : "";
    const server = this.#servers.get(name) ?? new Server(this.#driver, address, this.#limits);
    this.#servers.set(name, server);
    if (this.#isClosed) server.close();
    return server;
  }

  /** A node that names no host means the one by which `source` was reached. */
  #reachable([host, port]: Endpoint, source: Server): Address {
    const address = { host: host && host !== "?" ? host : (source.address?.host ?? ""), port: Number(port) };
    return this.#driver.cluster?.translate(`${address.host}:${address.port}`) ?? address;
  }

  #refresh(): Promise<void> | undefined {
    const { cluster } = this.#driver;
    if (!cluster) return undefined;
    const askOthers = async () => this.#askAny((await cluster.nodes()).map((address) => this.#serverAt(address)));
    this.#refreshing ??= this.#askAny(this.#primaries)
      .catch(askOthers)
      .then(([source, ranges]) => this.#adopt(source, ranges))
      .catch((error) => Promise.reject(fromClient(error instanceof AggregateError ? error.errors[0] : error)))
      .finally(() => (this.#refreshing = undefined));
    return this.#refreshing;
  }

  #askAny(servers: Server[]): Promise<[Server, SlotRange[]]> {
    const ask = async (server: Server): Promise<[Server, SlotRange[]]> => {
      const ranges = (await server.forQuickCalls.use((connection) =>
        connection.send([["CLUSTER", "SLOTS"]], "text", this.#limits.timeoutMs),
      )) as SlotRange[];
      if (ranges.length === 0) throw new MycacheError("CLUSTERDOWN no node has a slot");
      return [server, ranges];
    };
    return Promise.any([...new Set(servers)].map(ask));
  }

  #adopt(source: Server, ranges: SlotRange[]): void {
    const primaries = new Set<Server>();
    this.#owners = new Array<Server>(SLOTS);
    for (const [first, last, primary] of ranges) {
      const server = this.#serverAt(this.#reachable(primary, source));
      this.#owners.fill(server, Number(first), Number(last) + 1);
      primaries.add(server);
    }
    this.#primaries = [...primaries];
    this.#isCurrent = true;
    for (const server of this.#servers.values()) if (!primaries.has(server)) server.renewConnections();
  }
}
