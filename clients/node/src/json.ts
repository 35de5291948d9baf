/** JSON in which integers of any size stay exact. */

import { randomUUID } from "node:crypto";

/** An integer that a number cannot hold has at least this many digits. */
const LONG_DIGITS = /\d{16}/;
const TOKENS = /\\.|"|-?\d[\d.eE+-]*/g;
const LONG_INTEGER = /^-?\d{16,}$/;

export function exactInteger(digits: string): number | bigint {
  const number = Number(digits);
  return Number.isSafeInteger(number) ? number : BigInt(digits);
}

export function parse(text: string): unknown {
  const rounded: unknown = JSON.parse(text);
  if (!LONG_DIGITS.test(text)) return rounded;
  const quoted = quoteLongIntegers(text);
  return quoted.length === text.length ? rounded : restore(rounded, JSON.parse(quoted));
}

function quoteLongIntegers(text: string): string {
  let isInString = false;
  return text.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString;
    return !isInString && LONG_INTEGER.test(token) ? `"${token}"` : token;
  });
}

/** The two documents differ only where one has a rounded integer, and the other its digits. */
function restore(rounded: unknown, quoted: unknown): unknown {
  if (typeof rounded === "number" && typeof quoted === "string") return exactInteger(quoted);
  if (typeof rounded === "object" && rounded !== null) {
    const members = rounded as Record<string, unknown>;
    for (const key of Object.keys(members)) members[key] = restore(members[key], (quoted as typeof members)[key]);
  }
  return rounded;
}

export function stringify(document: object): string {
  const mark = randomUUID();
  const marked = JSON.stringify(document, (_, value: unknown) =>
    typeof value === "bigint" ? `${mark}${value}${mark}` : value,
  );
  return marked.replaceAll(`"${mark}`, "").replaceAll(`${mark}"`, "");
}
