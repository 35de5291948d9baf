/** The types of the package's public methods. */

/** An ioredis `Redis` or `Cluster`, or a node-redis client, pool, cluster or Sentinel. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

export interface MycacheOptions {
  /** How long to wait for Redis; ten times that for `sync` and `drain`. Keep it above `mycache.timeout-ms`. Default 5000. */
  timeoutMs?: number;
  /** The most connections to one server for each of reads, writes, and `sync` or `drain`. Default 8. */
  connections?: number;
}

/** An id, or a value to compare with. */
export type Parameter = string | number | bigint | boolean | Uint8Array;

export type ParameterList = Parameter | readonly Parameter[];

export type StatementParameters = Parameter | null | readonly (Parameter | null)[];

/** A composite key is an array, in key order. */
export type Id = ParameterList;

/** Values by column. An object or an array is written as JSON, and `undefined` is left out. */
export type Values = object;

export type Row = Record<string, unknown>;

export interface Column {
  readonly name: string;
  /** Such as `bigint` or `varchar`. */
  readonly type: string;
}

/** A result whose columns' names may repeat. */
export interface Table {
  columns: readonly Column[];
  rows: unknown[][];
}

export interface ReadOptions {
  /** Reads MySQL, whatever is cached. */
  fresh?: boolean;
}

export interface GetOptions extends ReadOptions {
  /** Picks columns. */
  fields?: readonly string[];
}

export interface FindOptions extends GetOptions {
  limit?: number;
}

export interface QueryOptions extends ReadOptions {
  /** Gives a `Table` instead of objects. */
  columns?: boolean;
}

export interface WriteOptions {
  /** Creates the row if there is none. */
  upsert?: boolean;
}

/** One part of a new row's id. */
export type IdPart = string | number | bigint | Buffer;
