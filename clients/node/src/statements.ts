/**
 * Gives a statement's parameters the meaning that they have with a MySQL driver.
 *
 * The module takes every parameter for a string, with which MySQL calculates as with a double. So numbers and NULL are
 * written into the statement, where they keep their types. No text of the caller's is ever written there.
 */

import type { StatementParameters } from "./types";
import { type Word, word } from "./words";

/** A question mark, or a string, name or comment, in which one means nothing. */
const TOKENS = /\?|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\/\*.*?\*\/|(?:#|--(?=\s))[^\n]*/gs;
const LITERAL_TYPES = new Set(["number", "bigint", "boolean"]);

/** Gives the statement, and the parameters that it still has. */
export function bind(statement: string, parameters: StatementParameters): [statement: string, strings: Word[]] {
  const values: readonly unknown[] = Array.isArray(parameters) ? parameters : [parameters];
  const strings: Word[] = [];
  let marks = 0;
  const text = statement.replace(TOKENS, (token) => {
    if (token !== "?" || marks++ >= values.length) return token;
    const value = values[marks - 1];
    if (value === null) return "NULL";
    if (LITERAL_TYPES.has(typeof value)) return word(value) as string;
    strings.push(word(value));
    return token;
  });
  if (marks !== values.length) throw new TypeError(`the statement has ${marks} ? for ${values.length} parameter(s)`);
  return [text, strings];
}
