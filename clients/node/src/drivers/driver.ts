/** What the package needs from a Redis client. */

import type { EventEmitter } from "node:events";
import type { Word } from "../words";

export interface Address {
  host: string;
  port: number;
}

/** With "text", strings are decoded. With "exact", strings are Buffers, and integers are strings of their digits. */
export type Replies = "text" | "exact";

/** One plain connection. It never reconnects, sends nothing twice, emits no error, and keeps no process alive. */
export interface Link {
  open(): Promise<void>;
  send(words: Word[], replies: Replies): Promise<unknown>;
  /** False once it has closed, or leads to a former primary. */
  isUsable(): boolean;
  destroy(): void;
}

export interface Driver {
  /** Makes a link with the settings of the application's client. Only a cluster needs the address. */
  link(address: Address | undefined): Promise<Link>;
  /** Listens for the closing of the application's client. Gives the function that stops listening. */
  onEnd(listener: () => void): () => void;
  cluster?: {
    /** The nodes that the application's client knows. */
    nodes(): Promise<Address[]>;
    /** Where the application reaches a node that calls itself `host:port`, if it has said so. */
    translate(name: string): Address | undefined;
  };
}

/** The `natMap` of ioredis, or the `nodeAddressMap` of node-redis. */
export type AddressMap = Record<string, Address> | ((name: string) => Address | null | undefined);

export function translate(map: AddressMap | undefined, name: string): Address | undefined {
  return (typeof map === "function" ? map(name) : map?.[name]) ?? undefined;
}

export function parseAddress(name: string): Address {
  const colon = name.lastIndexOf(":");
  return { host: name.slice(0, colon).replace(/^\[(.*)]$/, "$1"), port: Number(name.slice(colon + 1)) };
}

export function listen(client: EventEmitter, event: string, listener: () => void): () => void {
  client.on(event, listener);
  return () => client.off(event, listener);
}
