/**
 * Events that wait on disk for the server, as files of JSON Lines in the Python SDK's layout.
 *
 * A file appears whole and is removed once it has been sent, so any number of processes may share
 * the folder. If two of them send the same file, the ledger counts its events once.
 *
 * The hashes between the dots of a file's name say where it must go. They hash the destination's id
 * or, if the agent did not know that, its URL and its token.
 */

import { randomBytes } from "node:crypto";
import { readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { asError } from "../errors.js";
import type { Settings } from "../settings.js";
import type { JsonObject } from "../values/json.js";
import { nameHash, writeDurably } from "./files.js";
import type { GateSummary } from "./gate-summary.js";
import { sealed, unsealed } from "./sealing.js";

export const BATCH_EVENTS = 2000;
export const BATCH_CHARS = 4_000_000;
const MAX_BYTES = 1_024_000_000;
const BLOCK_BYTES = 4096; // The disk space that even the smallest file uses.
const MEASURE_MS = 10_000;

/** Any method but `isEmpty` may throw the file system's errors. */
export class Spool {
  readonly #folder: string;
  readonly #address: string[];
  readonly #skipped = new Set<string>();
  #bytes = 0;
  #measuredAt = -Infinity;
  #lastNanoseconds = 0n;

  constructor(private readonly settings: Settings) {
    this.#folder = settings.spool;
    this.#address = [settings.url, settings.token].filter(Boolean);
  }

  async add(events: JsonObject[], summary: GateSummary): Promise<void> {
    const text = this.#textOf(events, summary);
    await this.#reserveSpace(Buffer.byteLength(text));
    const { destinationId } = summary;
    const hashes = (destinationId ? [destinationId] : this.#address).map(nameHash);
    await writeDurably(join(this.#folder, this.#newName(hashes, text)), text);
  }

  /** Keep a rejected event for a person to correct and import. Return its file. */
  async keepRejected(event: JsonObject, summary: GateSummary): Promise<string> {
    const text = this.#textOf([event], summary);
    const path = join(this.#folder, "rejected", this.#newName([], text));
    await writeDurably(path, text);
    return path;
  }

  async isEmpty(): Promise<boolean> {
    return !(await this.#names().catch(() => [])).length;
  }

  /** Send the events for the ledger that gave this summary, oldest first, and delete them. */
  async drain(summary: GateSummary, send: (lines: string[]) => Promise<unknown>): Promise<void> {
    const waiting = await this.#namesFor(summary);
    while (waiting.length) {
      const paths: string[] = [];
      let lines: string[] = [];
      for (let size = 0; waiting.length && size < BATCH_CHARS && lines.length < BATCH_EVENTS; ) {
        const name = waiting.shift() as string;
        const text = await this.#read(name);
        if (text === undefined) continue;
        paths.push(join(this.#folder, name));
        lines = lines.concat(await this.#linesOf(text, name));
        size += text.length;
      }
      if (lines.length) await send(lines);
      await Promise.all(paths.map((path) => rm(path, { force: true })));
    }
  }

  #textOf(events: JsonObject[], summary: GateSummary): string {
    return events.map((event) => `${sealed(event, summary, this.settings.spoolKey)}\n`).join("");
  }

  /** Return a file's events to send. If one cannot be decrypted, first keep a copy of the file. */
  async #linesOf(text: string, name: string): Promise<string[]> {
    const { spoolKey, warn } = this.settings;
    const events = text.split("\n").flatMap((line) => (line ? unsealed(line, spoolKey) : []));
    if (!events.every((event) => event.isWhole)) {
      const copy = join(this.#folder, "rejected", name);
      await writeDurably(copy, text);
      warn(
        `${copy} was encrypted under another token or AMENDS_ID_SECRET, so its actions are sent ` +
          "without arguments and results. To send those, move it back into the spool, and close " +
          "a Ledger that has the old value as its idSecret.",
      );
    }
    return events.map((event) => event.line);
  }

  /** Names set the order of sending, so they must rise even within one millisecond. */
  #newName(hashes: string[], text: string): string {
    const now = BigInt(Date.now()) * 1_000_000n;
    this.#lastNanoseconds = now > this.#lastNanoseconds ? now : this.#lastNanoseconds + 1n;
    const stem = `${String(this.#lastNanoseconds).padStart(20, "0")}-${randomBytes(6).toString("hex")}`;
    // The Python SDK sends only `.jsonl`, and could not open a sealed event.
    return [stem, ...hashes, text.includes('"amends_sealed"') ? "sealed" : "jsonl"].join(".");
  }

  async #names(): Promise<string[]> {
    const names = await readdir(this.#folder).catch((error: NodeJS.ErrnoException) => {
      if (error.code === "ENOENT" || error.code === "ENOTDIR") return [];
      throw error;
    });
    return names
      .filter((name) => /\.(jsonl|sealed)$/.test(name) && !this.#skipped.has(name))
      .sort();
  }

  async #namesFor({ destinationId, answer }: GateSummary): Promise<string[]> {
    // A tenant's token must match, or it would move another token's events into that tenant.
    const address = this.#address.slice(answer.default_tenant === "default" ? 0 : -1);
    const accepted = [destinationId ?? "", ...address].map(nameHash);
    const names = await this.#names();
    const foreign = names.filter((name) => {
      const hashes = name.split(".").slice(1, -1);
      return hashes.length && !hashes.some((hash) => accepted.includes(hash));
    });
    for (const name of foreign) this.#skipped.add(name);
    if (foreign.length) {
      this.settings.warn(
        `${foreign.length} files in ${this.#folder} were written for another ledger or tenant, ` +
          "and are not sent. If that ledger has moved here, load them with `amends import`. " +
          `The oldest is ${foreign[0]}.`,
      );
    }
    return names.filter((name) => !this.#skipped.has(name));
  }

  async #read(name: string): Promise<string | undefined> {
    try {
      return await readFile(join(this.#folder, name), "utf8");
    } catch (error) {
      const { code, message } = asError(error) as NodeJS.ErrnoException;
      if (code === "ENOENT") return undefined; // Another process has sent it.
      if (code !== "EACCES" && code !== "EISDIR") throw error; // Other errors may be temporary.
      this.settings.warn(`a file in the spool cannot be read, and is skipped: ${message}`);
      this.#skipped.add(name);
      return undefined;
    }
  }

  async #reserveSpace(bytes: number): Promise<void> {
    if (performance.now() > this.#measuredAt + MEASURE_MS) {
      const sizeOf = async (name: string) =>
        Math.max(BLOCK_BYTES, (await stat(join(this.#folder, name)).catch(() => null))?.size ?? 0);
      const sizes = await Promise.all((await this.#names()).map(sizeOf));
      this.#bytes = sizes.reduce((sum, size) => sum + size, 0);
      this.#measuredAt = performance.now();
    }
    if (this.#bytes + bytes > MAX_BYTES) throw new Error("it has reached its maximum of 1 GB");
    this.#bytes += Math.max(bytes, BLOCK_BYTES);
  }
}
