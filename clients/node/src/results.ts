/** Turns the reply to a read with `COLUMNS JSON` into JavaScript values. */

import { MycacheError } from "./errors";
import { parse } from "./json";
import type { Column, Row, Table } from "./types";

const BINARY_TYPES = new Set(["bit", "binary", "varbinary", "blob", "geometry"]);
const MOST_LAYOUTS = 1000;

/** The columns of a result. */
class Layout {
  /** How a reply with these columns starts. */
  readonly heading: string;
  readonly #columns: readonly Column[];
  readonly #conversions: [index: number, convert: (value: never) => unknown][] = [];
  /** A copy of this has each column as its own property, so a column may even be named `__proto__`. */
  readonly #blank: Row;
  readonly #repeated: Column | undefined;

  constructor(columns: [name: string, type: string][]) {
    this.heading = `[${JSON.stringify(columns)},`;
    this.#columns = Object.freeze(columns.map(([name, type]) => Object.freeze({ name, type })));
    this.#blank = Object.fromEntries(columns.map(([name]) => [name, null]));
    const names = new Set<string>();
    this.#repeated = this.#columns.find(({ name }) => names.size === names.add(name).size);
    for (const [index, [, type]] of columns.entries()) {
      if (BINARY_TYPES.has(type)) this.#conversions.push([index, (text) => Buffer.from(text, "base64")]);
      // MySQL prints a DOUBLE(30, 0) like a large integer.
      if (type === "float" || type === "double") this.#conversions.push([index, Number]);
    }
  }

  table(rows: unknown[][]): Table {
    for (const [index, convert] of this.#conversions) {
      for (const row of rows) if (row[index] !== null) row[index] = convert(row[index] as never);
    }
    return { columns: this.#columns, rows };
  }

  objects(rows: unknown[][]): Row[] {
    if (this.#repeated) {
      throw new MycacheError(
        `ERR two columns are named '${this.#repeated.name}'; rename one, or pass { columns: true }`,
      );
    }
    return this.table(rows).rows.map((values) => {
      const row = { ...this.#blank };
      let index = 0;
      for (const { name } of this.#columns) row[name] = values[index++];
      return row;
    });
  }
}

/** Remembers the latest columns of each table, query and statement, because they take longer to parse than a row. */
export class Results {
  readonly #layouts = new Map<string, Layout>();

  objects(source: string, reply: string): Row[] {
    const [layout, rows] = this.#split(source, reply);
    return layout.objects(rows);
  }

  table(source: string, reply: string): Table {
    const [layout, rows] = this.#split(source, reply);
    return layout.table(rows);
  }

  #split(source: string, reply: string): [Layout, unknown[][]] {
    const known = this.#layouts.get(source);
    if (known && reply.slice(0, known.heading.length) === known.heading) {
      return [known, parse(reply.slice(known.heading.length, -1)) as unknown[][]];
    }
    const [columns, rows] = parse(reply) as [[string, string][], unknown[][]];
    const layout = new Layout(columns);
    if (this.#layouts.size === MOST_LAYOUTS) this.#layouts.clear();
    this.#layouts.set(source, layout);
    return [layout, rows];
  }
}

/** False if a value was missing, so that the module took the word COLUMNS for it. */
export function hasColumns(reply: unknown): reply is string {
  return typeof reply === "string" && reply.startsWith("[[[");
}
