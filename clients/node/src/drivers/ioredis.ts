import type { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import { onceKnown } from "../timing";
import type { Word } from "../words";
import { type Address, type AddressMap, type Driver, type Link, listen, translate } from "./driver";

interface Redis extends EventEmitter {
  isCluster: false;
  status: string;
  stream?: Socket;
  options: Address & { sentinels?: unknown; sentinelCommandTimeout?: number };
  duplicate(overrides: object): Redis;
  connect(): Promise<void>;
  disconnect(): void;
  call(name: string, args: Word[]): Promise<unknown>;
  callBuffer(name: string, args: Word[]): Promise<unknown>;
}

interface Cluster extends EventEmitter {
  isCluster: true;
  status: string;
  options: { natMap?: AddressMap };
  nodes(): Redis[];
  connect(): Promise<void>;
}

const PLAIN = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  autoResendUnfulfilledCommands: false,
  enableOfflineQueue: false,
  enableAutoPipelining: false,
  maintNotifications: "disabled",
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  keyPrefix: "",
  stringNumbers: true,
  readOnly: false,
  monitor: false,
  role: "master",
  sentinelRetryStrategy: null,
  failoverDetector: false,
};

export function ioredisDriver(client: Redis | Cluster, timeoutMs: number): Driver {
  const onEnd = (listener: () => void) => listen(client, "end", listener);
  if (client.isCluster) return { onEnd, ...clusterDriver(client, timeoutMs) };
  if (client.options.sentinels) return { onEnd, link: sentinelLinks(client, timeoutMs) };
  return { onEnd, link: () => Promise.resolve(linkOver(client.duplicate(PLAIN))) };
}

function clusterDriver(client: Cluster, timeoutMs: number): Omit<Driver, "onEnd"> {
  // The client forgets its nodes while it reconnects, so the latest ones are kept.
  let known: Redis[] | undefined;
  const nodes = () => {
    // A lazy client connects at its first command. It reports a failure itself.
    if (client.status === "wait") client.connect().catch(() => undefined);
    return onceKnown(timeoutMs, () => (known = client.nodes().length > 0 ? client.nodes() : known));
  };
  return {
    link: async (address) => linkOver(((await nodes())[0] as Redis).duplicate({ ...PLAIN, ...address })),
    cluster: {
      nodes: async () => (await nodes()).map(({ options: { host, port } }) => ({ host, port })),
      translate: (name) => translate(client.options.natMap, name),
    },
  };
}

/** Each link asks Sentinel for the primary. SYNC and the reads after it must agree on that, so the latest answer holds. */
function sentinelLinks(client: Redis, timeoutMs: number): Driver["link"] {
  let latestPrimary: string | undefined;
  // A Sentinel that does not answer must leave time to ask the others.
  const sentinelCommandTimeout = client.options.sentinelCommandTimeout ?? timeoutMs / 5;
  return () => {
    const own = client.duplicate({ ...PLAIN, sentinelCommandTimeout });
    const link = linkOver(own);
    let primary: string | undefined;
    let applicationSocket: Socket | undefined;
    return Promise.resolve({
      ...link,
      open: async () => {
        await link.open();
        latestPrimary = primary = `${own.stream?.remoteAddress}:${own.stream?.remotePort}`;
        applicationSocket = client.stream;
      },
      // If the application's client has reconnected, it may have heard of a failover.
      isUsable: () => link.isUsable() && primary === latestPrimary && applicationSocket === client.stream,
    });
  };
}

function linkOver(own: Redis): Link {
  // Only the event says why a connection failed.
  let failure: Error | undefined;
  own.on("error", (error: Error) => (failure ??= error));
  return {
    open: async () => {
      await own.connect().catch((error: Error) => Promise.reject(failure ?? error));
      own.stream?.unref();
    },
    send: (words, replies) => own[replies === "exact" ? "callBuffer" : "call"](words[0] as string, words.slice(1)),
    isUsable: () => own.status === "ready" && own.stream?.writable === true,
    destroy: () => own.disconnect(),
  };
}
