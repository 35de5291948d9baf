/** Turns the caller's values into the words of a command. A value that would not arrive as it is meant is a TypeError. */

import { inspect, types } from "node:util";
import { stringify } from "./json";
import type { FindOptions, Id, Row, Values, WriteOptions } from "./types";

export type Word = string | Buffer;

export function word(value: unknown): Word {
  switch (typeof value) {
    case "string":
      if (value.isWellFormed()) return value;
      throw new TypeError(`${inspect(value)} has half of a surrogate pair, which UTF-8 cannot hold`);
    case "number":
      if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return String(value);
      throw new TypeError(`${value} is not an exact number; pass a bigint or a string`);
    case "bigint":
      return String(value);
    case "boolean":
      return value ? "1" : "0";
  }
  if (types.isUint8Array(value)) return Buffer.from(value);
  if (types.isDate(value)) throw new TypeError("a Date has no time zone; pass a string such as '2024-01-02 03:04:05'");
  throw new TypeError(`expected a string, number, bigint, boolean or Buffer, but got ${inspect(value)}`);
}

/** Takes one value, or an array of them. */
export function list(values: Id): Word[] {
  return Array.isArray(values) ? Array.from(values, word) : [word(values)];
}

export function id(parts: Id): Word[] {
  const words = list(parts);
  if (words.length === 0) throw new TypeError("an id needs at least one value");
  return words;
}

/** FIND's columns and values. */
export function conditions(where: Values): Word[] {
  const columns = Object.keys(object(where, "the columns and values to find"));
  if (columns.length === 0) throw new TypeError("give at least one column to find rows by");
  return [columns.join(","), ...Object.values(where).map(word)];
}

/** COLUMNS is the first option, so that the reply shows if the module has taken it for a missing value. */
export function read(command: string, source: string, values: Word[], options: FindOptions | undefined): Word[] {
  // The usual case is spelled out, because an array that grows leaves much garbage.
  const words =
    values.length === 1
      ? [command, word(source), values[0] as Word, "COLUMNS", "JSON"]
      : [command, word(source), ...values, "COLUMNS", "JSON"];
  if (options === undefined) return words;
  const { fields, limit, fresh } = object(options, "options");
  if (fields !== undefined) words.push(...counted("FIELDS", list(fields)));
  if (limit !== undefined) words.push("LIMIT", word(limit));
  if (fresh) words.push("FRESH");
  return words;
}

export function writeOptions(options: WriteOptions): Word[] {
  return object(options, "options").upsert ? ["UPSERT"] : [];
}

/** The FIELDS and NULLS of a write. */
export function assignments(values: Values): Word[] {
  const pairs: Word[] = [];
  const nulls: Word[] = [];
  for (const [column, value] of Object.entries<unknown>(object(values, "the columns and values to write") as Row)) {
    if (value === null) nulls.push(column);
    else if (value !== undefined) pairs.push(column, isDocument(value) ? stringify(value) : word(value));
  }
  return [
    ...(pairs.length > 0 ? ["FIELDS", String(pairs.length / 2), ...pairs] : []),
    ...(nulls.length > 0 ? counted("NULLS", nulls) : []),
  ];
}

function counted(name: string, words: Word[]): Word[] {
  return [name, String(words.length), ...words];
}

/** Any other object, such as a Map, would be written as `{}`. A plain one's prototype is the last in its chain. */
function isDocument(value: unknown): value is object {
  if (typeof value !== "object") return false;
  return Array.isArray(value) || Object.getPrototypeOf(Object.getPrototypeOf(value) ?? Object.prototype) === null;
}

function object<T extends object>(value: T, what: string): T {
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value;
  throw new TypeError(`expected an object with ${what}, but got ${inspect(value)}`);
}
