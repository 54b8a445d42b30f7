/** Sends events in order. Those that arrive during one request form the next. */

import { asError, NotStored, Refused, Unavailable } from "../errors.js";
import type { Settings } from "../settings.js";
import { encode, type JsonObject } from "../values/json.js";
import type { Backlog } from "./backlog.js";
import { BATCH_CHARS, BATCH_EVENTS } from "./spool.js";

const LINGER_MS = 100;

interface Entry {
  event: JsonObject;
  line: string;
  /** A start is the report of a write that waits to run until that report is durable. */
  isStart: boolean;
  /** Why a start is not recorded. */
  failure?: Error;
  done(failure: Error | undefined): void;
}

/** No method throws. */
export class Outbox {
  readonly #queue: Entry[] = [];
  #latest: Promise<unknown> = Promise.resolve(); // Resolves once the newest entry is done.
  #isSending = false;
  #linger: NodeJS.Timeout | undefined;

  constructor(
    private readonly backlog: Backlog,
    private readonly settings: Settings,
  ) {}

  /** Queue a read. This waits only if a whole batch is queued. */
  async buffer(event: JsonObject): Promise<void> {
    void this.#enqueue(event, false);
    // The timer keeps the process alive, so a program that ends by itself loses nothing.
    this.#linger ??= setTimeout(() => void this.#sendAll(), LINGER_MS);
    if (this.#queue.length >= BATCH_EVENTS) await this.send();
  }

  /** Return once these events, and all earlier ones, are with the server or in the spool. */
  async send(...events: JsonObject[]): Promise<void> {
    for (const event of events) void this.#enqueue(event, false);
    void this.#sendAll();
    await this.#latest;
  }

  /** Record a write that is about to run. If this returns an error, the write must not run. */
  sendStart(report: JsonObject): Promise<Error | undefined> {
    const done = this.#enqueue(report, true);
    void this.#sendAll();
    return done;
  }

  /** Return whether everything so far is with the server. */
  async flush(): Promise<boolean> {
    await this.send();
    return this.backlog.drain();
  }

  #enqueue(event: JsonObject, isStart: boolean): Promise<Error | undefined> {
    const promise = new Promise<Error | undefined>((done) => {
      this.#queue.push({ event, line: encode(event), isStart, done });
    });
    this.#latest = promise;
    return promise;
  }

  async #sendAll(): Promise<void> {
    clearTimeout(this.#linger);
    this.#linger = undefined;
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.#queue.length) {
      let chars = 0;
      const isTooMany = (entry: Entry, index: number) => {
        chars += entry.line.length;
        return index === BATCH_EVENTS || (index > 0 && chars > BATCH_CHARS);
      };
      const count = this.#queue.findIndex(isTooMany);
      const batch = this.#queue.splice(0, count < 0 ? Infinity : count);
      await this.#deliver(batch);
      for (const entry of batch) entry.done(entry.failure);
    }
    this.#isSending = false;
  }

  async #deliver(batch: Entry[]): Promise<void> {
    // Until the backlog has been sent, events go straight to disk, and wait for no timeout.
    const { failure } = this.backlog;
    const isDown = failure && !(failure instanceof Refused);
    if (isDown && batch.every((entry) => this.#maySpool(entry, failure))) {
      return this.#spool(batch, new NotStored(failure.message));
    }
    try {
      const lines = batch.map((entry) => entry.line);
      const reasons = await this.backlog.send(lines, (index) => !batch[index]?.isStart);
      for (const [index, entry] of batch.entries()) {
        const reason = reasons.get(index);
        if (reason) entry.failure = new NotStored(`Its report was rejected: ${reason}.`);
      }
    } catch (error) {
      await this.#spool(batch, asError(error));
    }
  }

  async #spool(batch: Entry[], cause: Error): Promise<void> {
    for (const entry of batch) if (!this.#maySpool(entry, cause)) entry.failure = cause;
    const kept = batch.filter((entry) => !entry.failure);
    if (!kept.length) return;
    const events = (entries: Entry[]) => entries.map((entry) => entry.event);
    const finished = kept.filter((entry) => !entry.isStart);
    const problem = await this.backlog.add(events(kept), events(finished), cause);
    if (!problem) return;
    const Kind = cause instanceof NotStored ? NotStored : Unavailable;
    for (const entry of kept) entry.failure = new Kind(`${cause.message} And ${problem}.`);
  }

  #maySpool(entry: Entry, cause: Error): boolean {
    return !entry.isStart || !(cause instanceof Refused || this.settings.onUnavailable === "block");
  }
}
