/** Keeps the freezes and limits, so that a write that matches none needs no hold at the gate. */

import { readFile, rm, stat, utimes } from "node:fs/promises";
import { join } from "node:path";
import { asError, Refused } from "../errors.js";
import type { Settings } from "../settings.js";
import type { JsonObject } from "../values/json.js";
import { nameHash, writeDurably } from "./files.js";
import { GateSummary } from "./gate-summary.js";
import type { Server } from "./server.js";

const FRESH_MS = 500;
const OUTAGE_MS = 60_000; // How long high-risk writes go on under the last known freezes.
const RECENT_FAILURE_MS = 10_000;

/** Tool calls refresh it, and no timer does, because a serverless host stops timers. */
export class GateCache {
  summary = new GateSummary();
  #failure: Error | undefined; // The error of the latest request.
  #isRefused = false;
  #fetchedAt = -Infinity; // By the wall clock, since it may be another process's.
  #triedAt: number | undefined;
  #refreshing: Promise<void> | undefined;
  #hasWarnedOfFile = false;
  readonly #file: string; // For processes that start during an outage.

  constructor(
    private readonly server: Server,
    private readonly settings: Settings,
  ) {
    this.#file = join(settings.spool, `${nameHash(`${settings.url} ${settings.token}`)}.gate`);
  }

  /** Bring the summary up to date, as far as this action needs. This never throws. */
  async refreshFor(action: JsonObject): Promise<void> {
    if (!this.#failure && this.#isYoungerThan(FRESH_MS)) return;
    const refreshed = this.#refresh();
    if (this.#triedAt === undefined) return refreshed;
    if (this.summary.classOf(action) === 0) return;
    // During an outage, a write that may run does not wait for each request to time out.
    const hasJustFailed = this.#failure && performance.now() - this.#triedAt < RECENT_FAILURE_MS;
    if (!hasJustFailed || this.whyUnavailable(action)) await refreshed;
  }

  /** Return once no request is under way, so that nothing more is written to the spool's folder. */
  async settled(): Promise<void> {
    await this.#refreshing;
  }

  /** Say why an outage keeps the write from running, if it does. */
  whyUnavailable(action: JsonObject): string | undefined {
    if (!this.#failure) return undefined;
    const { onUnavailable } = this.settings;
    const cause = this.#failure.message;
    if (this.#isRefused) return `The ledger has refused this agent. ${cause}`;
    if (onUnavailable === "block") return `The current freezes cannot be read. ${cause}`;
    const isHighRisk = (this.summary.classOf(action) ?? 3) >= 3;
    if (onUnavailable || !isHighRisk || this.#isYoungerThan(OUTAGE_MS)) return undefined;
    return `The freezes and limits have not been read in the last minute. ${cause}`;
  }

  #refresh(): Promise<void> {
    this.#refreshing ??= this.#request().finally(() => {
      this.#triedAt = performance.now();
      this.#refreshing = undefined;
    });
    return this.#refreshing;
  }

  #isYoungerThan(milliseconds: number): boolean {
    return Math.abs(Date.now() - this.#fetchedAt) < milliseconds;
  }

  async #request(): Promise<void> {
    try {
      this.summary = await this.server.gateSummary();
      this.#fetchedAt = Date.now();
      this.#failure = undefined;
      this.#isRefused = false;
      await this.#save();
    } catch (thrown) {
      const error = asError(thrown);
      if (!this.#failure)
        this.settings.warn(`cannot read the freezes and limits. ${error.message}`);
      await this.#load();
      this.#failure = error;
      // A refusal is saved, so that no outage lifts it.
      this.#isRefused ||= error instanceof Refused;
      if (error instanceof Refused) await this.#save();
    }
  }

  /** The file's modification time is that of the last answer. */
  async #save(): Promise<void> {
    const text = JSON.stringify({ answer: this.summary.answer, isRefused: this.#isRefused });
    try {
      const saved = await readFile(this.#file, "utf8").catch(() => undefined);
      if (saved === text) await utimes(this.#file, new Date(), new Date());
      else await writeDurably(this.#file, text);
    } catch (error) {
      await rm(this.#file, { force: true }).catch(() => {}); // Its content is out of date.
      if (this.#hasWarnedOfFile) return;
      this.#hasWarnedOfFile = true;
      this.settings.warn(`cannot save the freezes: ${asError(error).message}`);
    }
  }

  /** Use what another process has saved, if that is newer. */
  async #load(): Promise<void> {
    try {
      const { mtimeMs } = await stat(this.#file);
      if (mtimeMs <= this.#fetchedAt) return;
      const saved = JSON.parse(await readFile(this.#file, "utf8"));
      this.summary = new GateSummary(saved.answer);
      this.#isRefused = saved.isRefused;
      this.#fetchedAt = mtimeMs;
    } catch {} // With no usable file, the agent knows only what it has fetched.
  }
}
