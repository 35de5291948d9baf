/** The words of each kind of read, and what becomes of its reply. A hit makes one promise, since more are felt in a burst. */

import { MycacheError } from "./errors";
import type { Reader } from "./reader";
import { hasColumns, Results } from "./results";
import { bind } from "./statements";
import type { FindOptions, GetOptions, Id, QueryOptions, StatementParameters } from "./types";
import * as words from "./words";
import type { Word } from "./words";

export class Selects {
  readonly #reader: Reader;
  readonly #results = new Results();
  /** For each table, a number of values that is known to make a whole id. */
  readonly #idLengths = new Map<string, number>();

  constructor(reader: Reader) {
    this.#reader = reader;
  }

  row(table: string, id: Id, options: GetOptions | undefined): Promise<unknown> {
    const parts = words.id(id);
    return this.#reader.read(words.read("GET", table, parts, options), (reply) => {
      if (reply === null) return this.#confirmAbsent(table, parts);
      if (!hasColumns(reply)) throw new MycacheError(`BADID the id for ${table} has too few parts`);
      this.#idLengths.set(table, parts.length);
      return this.#results.objects(table, reply)[0];
    });
  }

  /** `source` is a table, or the name of a query. */
  rows(command: string, source: string, values: Word[], options?: FindOptions & QueryOptions): Promise<unknown> {
    return this.#readRows(source, words.read(command, source, values, options), options?.columns);
  }

  statement(statement: string, parameters: StatementParameters, options?: QueryOptions): Promise<unknown> {
    return this.#readRows(statement, words.read("SQL", ...bind(statement, parameters), options), options?.columns);
  }

  #readRows(source: string, read: Word[], wantsTable: boolean | undefined): Promise<unknown> {
    return this.#reader.read(read, (reply) => {
      if (!hasColumns(reply)) throw new MycacheError(`ERR too few values were given for ${source}`);
      return wantsTable ? this.#results.table(source, reply) : this.#results.objects(source, reply);
    });
  }

  /** The module may have taken an option for the last part of a short id. Without options, it refuses such an id. */
  #confirmAbsent(table: string, parts: Word[]): Promise<unknown> | null {
    if (this.#idLengths.get(table) === parts.length) return null;
    return this.#reader.read(["GET", table, ...parts], () => {
      this.#idLengths.set(table, parts.length);
      return null;
    });
  }
}
