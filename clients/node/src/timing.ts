import { setTimeout as sleep } from "node:timers/promises";
import { timedOut } from "./errors";

/** Fails with REDISTIMEOUT if `work` takes too long. Meanwhile its timer keeps the process alive. */
export function within<T>(timeoutMs: number, failure: string, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(timedOut(failure, timeoutMs)), timeoutMs);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Waits for the application's client to have learnt something, which not every client announces. */
export async function onceKnown<T>(timeoutMs: number, look: () => T | undefined): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const found = look();
    if (found !== undefined) return found;
    if (performance.now() > deadline) throw timedOut("the application's client did not connect", timeoutMs);
    await sleep(5);
  }
}
