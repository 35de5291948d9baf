/** Turns the replies to writes into JavaScript values. An integer arrives as its digits, and anything else as bytes. */

import { isUtf8 } from "node:buffer";
import { exactInteger } from "./json";
import type { IdPart, Values } from "./types";

export type Written = string | Buffer;

export function numeric(reply: Written): number | bigint | string {
  if (typeof reply === "string") return exactInteger(reply);
  const text = reply.toString();
  // The upper half of BIGINT UNSIGNED does not fit Redis's integers.
  return /^\d{19,20}$/.test(text) && BigInt(text) >> 63n === 1n ? BigInt(text) : text;
}

/** The reply does not tell text from binary, so a part that the caller gave keeps the type that it had. */
export function idPart(reply: Written, given: Values): IdPart {
  if (typeof reply === "string") return numeric(reply);
  const values = Object.values(given);
  if (!isUtf8(reply) || values.some((value) => value instanceof Uint8Array && reply.equals(value))) return reply;
  return values.includes(reply.toString()) ? reply.toString() : numeric(reply);
}
