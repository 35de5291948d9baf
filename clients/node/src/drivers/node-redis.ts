import type { EventEmitter } from "node:events";
import { MycacheError } from "../errors";
import { onceKnown } from "../timing";
import type { Word } from "../words";
import { type Address, type AddressMap, type Driver, type Link, listen, parseAddress, translate } from "./driver";

interface Client extends EventEmitter {
  isOpen: boolean;
  isReady: boolean;
  options?: { socket?: Partial<Address> };
  duplicate(overrides: object): Client;
  connect(): Promise<unknown>;
  unref(): void;
  destroy(): void;
  sendCommand(words: Word[], options: object): Promise<unknown>;
}

interface ClientPool extends EventEmitter {
  isOpen: boolean;
  execute<T>(work: (client: Client) => T): Promise<T>;
}

interface Node {
  address: string;
  client?: Client;
}

interface Cluster extends EventEmitter {
  isOpen: boolean;
  masters: Node[];
  replicas: Node[];
  _options: { nodeAddressMap?: AddressMap };
  nodeClient(node: Node): Promise<Client>;
}

interface Sentinel extends EventEmitter {
  isOpen: boolean;
  getMasterNode(): Address | undefined;
  /** The only way to the settings of the primary's connections. */
  _execute<T>(isReadonly: boolean, work: (client: Client) => Promise<T>): Promise<T>;
}

const PLAIN = {
  // What the URL says is in the other options too, and it would override the address of a cluster's node.
  url: undefined,
  disableOfflineQueue: true,
  commandOptions: { timeout: undefined },
  commandsQueueMaxLength: undefined,
  pingInterval: undefined,
  clientSideCache: undefined,
  emitInvalidate: undefined,
  maintNotifications: "disabled",
  readonly: false,
};

const [INTEGER, STRING] = [":".charCodeAt(0), "$".charCodeAt(0)];
const OPTIONS = { text: { typeMapping: {} }, exact: { typeMapping: { [INTEGER]: String, [STRING]: Buffer } } };

export function nodeRedisDriver(client: Client | ClientPool | Cluster | Sentinel, timeoutMs: number): Driver {
  if ("nodeClient" in client) return clusterDriver(client, timeoutMs);
  const onEnd = (listener: () => void) => listen(client, "end", listener);
  if ("getMasterNode" in client) return { onEnd, link: () => sentinelLink(client, timeoutMs) };
  if ("execute" in client) return { onEnd, link: () => opened(client).execute((model) => linkLike(model)) };
  return { onEnd, link: () => Promise.resolve(linkLike(client)) };
}

function opened<T extends { isOpen: boolean }>(client: T): T {
  if (!client.isOpen) throw new MycacheError("REDISDOWN the application's client is closed; call its connect() first");
  return client;
}

function clusterDriver(client: Cluster, timeoutMs: number): Driver {
  const nodes = () =>
    onceKnown(timeoutMs, () =>
      opened(client).masters.length > 0 ? [...client.masters, ...client.replicas] : undefined,
    );
  const reachable = (name: string) => translate(client._options.nodeAddressMap, name);
  return {
    onEnd: (listener) => listen(client, "disconnect", listener),
    link: async (address) => {
      const all = await nodes();
      // With minimizeConnections, the client may have no connection yet.
      return linkLike(all.find((node) => node.client)?.client ?? (await client.nodeClient(all[0] as Node)), address);
    },
    cluster: {
      nodes: async () => (await nodes()).map(({ address }) => reachable(address) ?? parseAddress(address)),
      translate: reachable,
    },
  };
}

async function sentinelLink(client: Sentinel, timeoutMs: number): Promise<Link> {
  await onceKnown(timeoutMs, () => opened(client).getMasterNode());
  const model = await client._execute(false, (primary) => Promise.resolve(primary));
  const { host, port } = model.options?.socket ?? {};
  const link = linkLike(model);
  const isPrimary = (node: Address | undefined) => node === undefined || (node.host === host && node.port === port);
  return { ...link, isUsable: () => link.isUsable() && isPrimary(client.getMasterNode()) };
}

function linkLike(model: Client, address?: Address): Link {
  const socket = { ...model.options?.socket, ...address, reconnectStrategy: false, socketTimeout: undefined };
  const own = model.duplicate({ ...PLAIN, socket });
  // Whatever waits on the connection gets the error too.
  own.on("error", () => undefined);
  own.unref();
  return {
    open: async () => void (await own.connect()),
    send: (words, replies) => own.sendCommand(words, OPTIONS[replies]),
    isUsable: () => own.isReady,
    destroy: () => {
      try {
        own.destroy();
      } catch {
        // Version 5 throws if the connection has closed by itself.
      }
    },
  };
}
