import { Calls } from "./calls";
import { Commands } from "./commands";
import { driverFor } from "./drivers";
import { Reader } from "./reader";
import { Selects } from "./selects";
import { Topology } from "./topology";
import type { FindOptions, GetOptions, Id, IdPart, MycacheOptions, Parameter, QueryOptions } from "./types";
import type { ParameterList, RedisClient, Row, StatementParameters, Table, Values, WriteOptions } from "./types";
import * as words from "./words";
import type { Word } from "./words";
import { idPart, numeric, type Written } from "./written";

/** Calls the mycache module on connections of its own, which it opens with the settings of the given client. */
export class Mycache {
  readonly #topology: Topology;
  readonly #selects: Selects;
  readonly #commands: Commands;
  readonly #calls = new Calls();

  constructor(client: RedisClient, { timeoutMs = 5000, connections = 8 }: MycacheOptions = {}) {
    for (const [name, value] of Object.entries({ timeoutMs, connections })) {
      // Ten times the timeout must still fit a timer.
      if (!Number.isInteger(value) || value < 1 || value > 1e8) {
        throw new TypeError(`${name} must be a whole number from 1 to 100,000,000, but is ${value}`);
      }
    }
    this.#topology = new Topology(driverFor(client, timeoutMs), { timeoutMs, connections });
    this.#selects = new Selects(new Reader(this.#topology, this.#calls, timeoutMs));
    this.#commands = new Commands(this.#topology, timeoutMs);
  }

  /** The row with this primary key, or null. */
  get<T = Row>(table: string, id: Id, options?: GetOptions): Promise<T | null> {
    return this.#read(() => this.#selects.row(table, id, options));
  }

  /** The rows whose columns have these values, in primary-key order. The columns must lead an index. */
  find<T = Row>(table: string, where: Readonly<Record<string, Parameter>>, options?: FindOptions): Promise<T[]> {
    return this.#read(() => this.#selects.rows("FIND", table, words.conditions(where), options));
  }

  /** The rows of a query in the catalog. */
  query(name: string, parameters: ParameterList, options: QueryOptions & { columns: true }): Promise<Table>;
  query<T = Row>(name: string, parameters?: ParameterList, options?: QueryOptions & { columns?: false }): Promise<T[]>;
  query(name: string, parameters: ParameterList = [], options?: QueryOptions): Promise<unknown> {
    return this.#read(() => this.#selects.rows("QUERY", name, words.list(parameters), options));
  }

  /** The rows of a SELECT, with `?` for each parameter. If it fails with the code NOQUERY, ask MySQL instead. */
  sql(statement: string, parameters: StatementParameters, options: QueryOptions & { columns: true }): Promise<Table>;
  sql<T = Row>(
    statement: string,
    parameters?: StatementParameters,
    options?: QueryOptions & { columns?: false },
  ): Promise<T[]>;
  sql(statement: string, parameters: StatementParameters = [], options?: QueryOptions): Promise<unknown> {
    return this.#read(() => this.#selects.statement(statement, parameters, options));
  }

  /** Gives the new row's id; an array for a composite key. */
  insert(table: string, values: Values): Promise<IdPart | IdPart[]> {
    return this.#calls.run(async () => {
      const id = (await this.#write("INSERT", table, words.assignments(values))) as Written | Written[];
      return Array.isArray(id) ? id.map((part) => idPart(part, values)) : idPart(id, values);
    });
  }

  /** Gives false if there is no such row. */
  update(table: string, id: Id, values: Values, options: WriteOptions = {}): Promise<boolean> {
    return this.#calls.run(async () => {
      const rest = [...words.id(id), ...words.assignments(values), ...words.writeOptions(options)];
      return (await this.#write("UPDATE", table, rest)) === "1";
    });
  }

  /** Gives the new value, or null if there is no such row. That of a DECIMAL, FLOAT or DOUBLE column is a string. */
  increment(
    table: string,
    id: Id,
    column: string,
    amount: number | bigint | string = 1,
    options: WriteOptions = {},
  ): Promise<number | bigint | string | null> {
    return this.#calls.run(async () => {
      const rest = [...words.id(id), ...words.list([column, amount]), ...words.writeOptions(options)];
      const value = (await this.#write("INCRBY", table, rest)) as Written | null;
      return value === null ? null : numeric(value);
    });
  }

  /** Gives false if there is no such row. */
  delete(table: string, id: Id): Promise<boolean> {
    return this.#calls.run(async () => (await this.#write("DELETEROW", table, words.id(id))) === "1");
  }

  /** Resolves once reads show everything that MySQL had committed before the call. */
  sync(): Promise<void> {
    return this.#calls.run(() => this.#commands.broadcast("MYCACHE.SYNC"));
  }

  /** Resolves once every write that was queued before the call has been applied or rejected. */
  drain(): Promise<void> {
    return this.#calls.run(() => this.#commands.broadcast("MYCACHE.DRAIN"));
  }

  /** Lets the calls under way finish, then closes the package's connections. The given client stays open. */
  async close(): Promise<void> {
    await this.#calls.end();
    this.#topology.close();
  }

  /** Turns a wrong argument into a rejection, as an async function would. */
  #read<T>(start: () => Promise<unknown>): Promise<T> {
    try {
      this.#calls.admit();
      return start() as Promise<T>;
    } catch (thrown) {
      const error = thrown as Error;
      return Promise.reject(error);
    }
  }

  #write(command: string, table: string, rest: Word[]): Promise<unknown> {
    return this.#commands.write([`MYCACHE.${command}`, words.word(table), ...rest]);
  }
}
