import { types } from "node:util";

/** An error from the module, from Redis, or from the way there. */
export class MycacheError extends Error {
  override readonly name = "MycacheError";
  /** The first word of the message: the module's code, or `REDISDOWN`, `REDISTIMEOUT` or `CLOSED`. */
  readonly code: string;
  /** True if this failed a write that may still have been made. */
  outcomeUnknown = false;

  constructor(message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = message.replace(/ .*/s, "");
  }
}

/** Takes what a Redis client has thrown. An error reply starts with its code, and no client's own error does. */
export function fromClient(error: unknown): MycacheError {
  if (error instanceof MycacheError) return error;
  const message = messageOf(error);
  return /^[A-Z]{3,} /.test(message)
    ? new MycacheError(message)
    : new MycacheError(`REDISDOWN ${message}`, { cause: error });
}

function messageOf(error: unknown): string {
  // A name with several addresses fails with one error for each, and no message.
  const { message, errors } = Object(error) as { message?: string; errors?: unknown[] };
  return message || errors?.map(messageOf).join("; ") || String(error);
}

export function closed(): MycacheError {
  return new MycacheError("CLOSED close() has been called");
}

export function timedOut(what: string, timeoutMs: number): MycacheError {
  return new MycacheError(`REDISTIMEOUT ${what} within ${timeoutMs} ms`);
}

export function isConnectionFailure({ code }: MycacheError): boolean {
  return code === "REDISDOWN" || code === "REDISTIMEOUT";
}

/** Whether a write that was sent, and got this error, may have been made. */
export function leavesOutcomeUnknown(error: MycacheError): boolean {
  return (
    isConnectionFailure(error) ||
    /^UNBLOCKED |^CLUSTERDOWN The cluster is down|the outcome of the write is unknown/.test(error.message)
  );
}

/** Whether an item of an array reply is an error. */
export function isError(reply: unknown): boolean {
  return typeof reply === "object" && types.isNativeError(reply);
}
