/** Keeps the events that the server did not accept, and resends them until it does. */

import { asError } from "../errors.js";
import type { Settings } from "../settings.js";
import { containerIn, encode, isObject, type JsonObject } from "../values/json.js";
import type { GateCache } from "./gate-cache.js";
import type { Server } from "./server.js";
import { BATCH_EVENTS, Spool } from "./spool.js";

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 5000;
const MAX_CHARS_IN_MEMORY = 64_000_000;
// A reject's reason starts each of its parts with the name of a field.
const FAULTY_FIELD = /(?<=^|; )\w+(?=[.:])/g;
// Without one of these, a report would say something else.
const ESSENTIAL_FIELDS = ["type", "tenant_id", "action_id", "tool", "status", "result"];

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
  readonly #drainAtExit = () => void this.drain();

  constructor(
    private readonly server: Server,
    private readonly gate: GateCache,
    private readonly settings: Settings,
  ) {
    this.#spool = new Spool(settings);
    void this.drain(); // An earlier process may have left files.
  }

  /**
   * Send events now, or throw. Return the reason for each rejected one, by its index. Those that
   * `hasRun` picks describe a real effect, so they are also kept.
   */
  async send(lines: string[], hasRun = (_index: number) => true): Promise<Map<number, string>> {
    const reasons = await this.server.send(lines);
    for (const [index, reason] of reasons) {
      const event = containerIn(lines[index] ?? "");
      if (isObject(event) && hasRun(index)) await this.#keepRejected(event, reason);
    }
    return reasons;
  }

  /**
   * Spool the events, or return why that failed. Then `keptAnyway` wait in memory: the others are
   * the reports of writes that are about to run, and will now be blocked.
   */
  async add(events: JsonObject[], keptAnyway: JsonObject[], cause: Error): Promise<string | null> {
    const { spool, warn } = this.settings;
    if (!this.failure) warn(`events wait in ${spool}. ${cause.message}`);
    try {
      await this.#spool.add(events, this.gate.summary);
      return null;
    } catch (error) {
      const problem = `${spool} cannot be written (${asError(error).message})`;
      this.#keepInMemory(keptAnyway.map(encode), problem);
      return problem;
    } finally {
      this.failure = cause;
      this.#retryLater();
      process.off("beforeExit", this.#drainAtExit).once("beforeExit", this.#drainAtExit);
    }
  }

  /** Try at once to send what waits. Return whether all of it has been sent. This never throws. */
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
    process.off("beforeExit", this.#drainAtExit);
  }

  async #drainOnce(): Promise<boolean> {
    try {
      if (this.#inMemory.length || !(await this.#spool.isEmpty())) {
        await this.#spool.drain(await this.server.gateSummary(), (lines) => this.send(lines));
      }
      while (this.#inMemory.length) {
        const lines = this.#inMemory.slice(0, BATCH_EVENTS);
        await this.send(lines);
        this.#charsInMemory -= charsIn(this.#inMemory.splice(0, lines.length));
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

  /** A report is sent again without its faulty fields, so that the action keeps its outcome. */
  async #keepRejected(event: JsonObject, reason: string): Promise<void> {
    const place = await this.#spool.keepRejected(event, this.gate.summary).then(
      (path) => `is kept in ${path}`,
      () => "is only in `amends rejects`",
    );
    const named: string[] = ("tool" in event && reason.match(FAULTY_FIELD)) || [];
    const faulty = named.filter((name) => name in event && !ESSENTIAL_FIELDS.includes(name));
    const next = faulty.length ? ` It is sent again without ${faulty.join(" and ")}.` : "";
    this.settings.warn(`an event was rejected, and ${place}: ${JSON.stringify(reason)}.${next}`);
    const rest = Object.entries(event).filter(([name]) => !faulty.includes(name));
    if (faulty.length) await this.send([encode(Object.fromEntries(rest))]);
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
    if (this.#charsInMemory + charsIn(lines) > MAX_CHARS_IN_MEMORY) {
      this.settings.warn(`${problem}. ${lines.length} events are lost.`);
      return;
    }
    if (lines.length && !this.#inMemory.length) {
      this.settings.warn(`${problem}. Events wait in memory, and are lost if this process exits.`);
    }
    this.#inMemory.push(...lines);
    this.#charsInMemory += charsIn(lines);
  }
}

function charsIn(lines: string[]): number {
  return lines.reduce((sum, line) => sum + line.length, 0);
}
