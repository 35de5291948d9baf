import { closed } from "./errors";

/** Counts the calls under way, so that closing can wait for them. */
export class Calls {
  #count = 0;
  #onNone: (() => void) | undefined;
  #ended: Promise<void> | undefined;

  /** Throws once `end` has been called. */
  admit(): void {
    if (this.#ended) throw closed();
  }

  started(): void {
    this.#count++;
  }

  finished(): void {
    if (--this.#count === 0) this.#onNone?.();
  }

  async run<T>(work: () => Promise<T>): Promise<T> {
    this.admit();
    this.started();
    try {
      return await work();
    } finally {
      this.finished();
    }
  }

  /** Admits no further call, and resolves when none is left. */
  end(): Promise<void> {
    return (this.#ended ??= new Promise((resolve) => {
      this.#onNone = resolve;
      if (this.#count === 0) resolve();
    }));
  }
}
