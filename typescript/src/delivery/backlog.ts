/** Spools the events that the server did not accept, and resends them until it does. */

import { asError } from "../errors.js";
import type { Settings } from "../settings.js";
import { containerIn, encode, isObject, type JsonObject } from "../values/json.js";
import { redactEvent } from "../values/redaction.js";
import type { GateCache } from "./gate-cache.js";
import type { Server } from "./server.js";
import { BATCH_EVENTS, Spool } from "./spool.js";

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 5000;
const MAX_CHARS_IN_MEMORY = 64_000_000;
// A report without one of these still says what happened.
const OPTIONAL_FIELD =
  /(?<=^|; )(amount|currency|external_ref|target|window_until|observed_by|inverse|url|pivot|caller_confirmed)(?=[.:])/g;

/** No method throws. */
export class Backlog {
  /** The latest failure, until the backlog has been sent. */
  failure: Error | undefined;
  readonly #spool: Spool;
  readonly #inMemory: string[] = []; // Events that could not be spooled either.
  #charsInMemory = 0;
  #latestDrain = Promise.resolve(true);
  #nextDrain: Promise<boolean> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #pause = FIRST_PAUSE_MS;

  constructor(
    private readonly server: Server,
    private readonly gate: GateCache,
    private readonly settings: Settings,
  ) {
    this.#spool = new Spool(settings);
    void this.drain(); // An earlier process may have left files.
  }

  /**
   * Spool the events, or return why that failed. Then `keptAnyway` wait in memory: the others are
   * the reports of writes that are about to run, and will now be blocked.
   */
  async add(events: JsonObject[], keptAnyway: JsonObject[], cause: Error): Promise<string | null> {
    if (!this.failure)
      this.settings.warn(`events wait in ${this.settings.spool}. ${cause.message}`);
    try {
      await this.#spool.add(this.#redacted(events), this.gate.summary);
      return null;
    } catch (error) {
      const problem = `${this.settings.spool} cannot be written (${asError(error).message})`;
      this.#keepInMemory(keptAnyway.map(encode), problem);
      return problem;
    } finally {
      this.failure = cause;
      this.#retryLater();
    }
  }

  /** Try at once to send what waits. Return whether all of it has been sent. */
  drain(): Promise<boolean> {
    // A drain that has begun may miss the newest events, so callers share the one after it.
    this.#nextDrain ??= this.#latestDrain.then(() => {
      this.#nextDrain = undefined;
      this.#latestDrain = this.#drainOnce();
      return this.#latestDrain;
    });
    return this.#nextDrain;
  }

  stopRetrying(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  /**
   * Save a rejected event, because it describes a real effect. If only an optional field was at
   * fault, return the report without it, so that the action does not lose its outcome.
   */
  async reject(event: JsonObject, reason: string): Promise<JsonObject | undefined> {
    const place = await this.#spool.keepRejected(this.#redacted([event]).join()).then(
      (path) => `is kept in ${path}`,
      () => "is only in `amends rejects`",
    );
    const faulty: string[] = reason.match(OPTIONAL_FIELD)?.filter((name) => name in event) ?? [];
    const next = faulty.length ? ` It is sent again without ${faulty.join(" and ")}.` : "";
    this.settings.warn(`an event was rejected, and ${place}: ${JSON.stringify(reason)}.${next}`);
    const rest = Object.entries(event).filter(([name]) => !faulty.includes(name));
    return faulty.length ? Object.fromEntries(rest) : undefined;
  }

  #redacted(events: JsonObject[]): string[] {
    return events.map((event) => encode(redactEvent(event, this.gate.summary.rulesOf(event))));
  }

  async #drainOnce(): Promise<boolean> {
    try {
      if (this.#inMemory.length || !(await this.#spool.isEmpty())) {
        await this.#spool.drain(await this.server.gateSummary(), (lines) => this.#send(lines));
      }
      while (this.#inMemory.length) {
        const lines = this.#inMemory.slice(0, BATCH_EVENTS);
        await this.#send(lines);
        for (const line of this.#inMemory.splice(0, lines.length))
          this.#charsInMemory -= line.length;
      }
    } catch (error) {
      this.failure = asError(error);
      this.#pause = Math.min(2 * this.#pause, LONGEST_PAUSE_MS);
      this.#retryLater();
      return false;
    }
    this.failure = undefined;
    this.#pause = FIRST_PAUSE_MS;
    return true;
  }

  async #send(lines: string[]): Promise<void> {
    for (const [index, reason] of await this.server.send(lines)) {
      const event = containerIn(lines[index] ?? "");
      const mended = isObject(event) && (await this.reject(event, reason));
      if (mended) await this.#send([encode(mended)]);
    }
  }

  /** The timer does not keep the process alive. The next user of the spool sends what is left. */
  #retryLater(): void {
    const retry = () => {
      this.#timer = undefined;
      void this.drain();
    };
    // The random part keeps a fleet's agents from retrying in step.
    this.#timer ??= setTimeout(retry, (this.#pause * (1 + Math.random())) / 2).unref();
  }

  #keepInMemory(lines: string[], problem: string): void {
    const size = lines.reduce((sum, line) => sum + line.length, 0);
    if (this.#charsInMemory + size > MAX_CHARS_IN_MEMORY) {
      this.settings.warn(`${problem}. ${lines.length} events are lost.`);
      return;
    }
    if (lines.length && !this.#inMemory.length) {
      this.settings.warn(`${problem}. Events wait in memory, and are lost if this process exits.`);
    }
    this.#inMemory.push(...lines);
    this.#charsInMemory += size;
  }
}
