import { timedOut } from "./errors";
import { type Convert, Read } from "./read";
import type { Word } from "./words";

/** Unanswered reads are looked at after this long, and then at three times their age. */
const FIRST_LOOK_MS = 10;

/** The reads that were made in one tick. They share a timer, and a deadline. */
export class Tick {
  readonly reads: Read[] = [];
  readonly #onAnswer: () => void;
  #unanswered = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(onAllAnswered: () => void) {
    this.#onAnswer = () => {
      if (--this.#unanswered > 0) return;
      clearTimeout(this.#timer);
      // Otherwise the answered reads survive into V8's old generation, which costs a third of a burst's time.
      this.reads.length = 0;
      onAllAnswered();
    };
  }

  add(words: Word[], convert: Convert): Read {
    const read = new Read(words, convert, this.#onAnswer);
    this.reads.push(read);
    this.#unanswered++;
    return read;
  }

  /** Shows `look` each read that is still unanswered, less and less often, and fails those left at the deadline. */
  watch(timeoutMs: number, look: (read: Read, ageMs: number) => void, ageMs = 0): void {
    const nextAgeMs = Math.min(Math.max(FIRST_LOOK_MS, 3 * ageMs), timeoutMs);
    this.#timer = setTimeout(() => {
      const unanswered = this.reads.filter((read) => !read.isAnswered);
      if (nextAgeMs === timeoutMs) {
        const error = timedOut("Redis did not answer", timeoutMs);
        for (const read of unanswered) read.fail(error);
      } else {
        this.watch(timeoutMs, look, nextAgeMs);
        for (const read of unanswered) look(read, nextAgeMs);
      }
    }, nextAgeMs - ageMs);
  }
}
