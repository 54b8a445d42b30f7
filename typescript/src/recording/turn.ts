/** What this process has done in a call: enough to derive the next id and undo the last writes. */

import { randomBytes } from "node:crypto";
import { blake2b } from "../values/blake2b.js";
import { encode, type Json } from "../values/json.js";

const MAX_WRITES = 10_000;

export interface Write {
  actionId: string;
  tool: string;
  hasFailed: boolean;
}

export function newId(): string {
  return randomBytes(16).toString("hex");
}

/** Turns nest as blocks do. `scope` is the tenant, the call id, and any steps. */
export class Turn {
  /** Told of each write that this turn or an inner one makes. */
  onWrite: ((actionId: string) => Promise<void>) | undefined;
  readonly #writes = new Map<string, Write>(); // Oldest first.
  readonly #randomId = newId();

  constructor(
    private readonly scope: string[],
    private readonly idKey: Buffer,
    private readonly outer?: Turn,
    /** Inside a step: for each tool call's digest, the numbers that are in use. */
    private readonly repeats?: Map<string, Set<number>>,
  ) {}

  /** Whether a replay would get the same ids. Otherwise ids are random. */
  get isStep(): boolean {
    return this.repeats !== undefined;
  }

  /** The id that this turn's undo requests carry. A step's replay has the same id. */
  get id(): string {
    return this.isStep ? this.#hash(encode(this.scope)).toString("hex") : this.#randomId;
  }

  /** The writes that are not known to have failed, newest first. */
  get writes(): Write[] {
    return [...this.#writes.values()].filter((write) => !write.hasFailed).reverse();
  }

  /** Return an inner block's turn. A step counts repeats anew, and other blocks count on. */
  nested(step: string | number | undefined): Turn {
    if (step === undefined) return new Turn(this.scope, this.idKey, this, this.repeats);
    return new Turn([...this.scope, String(step)], this.idKey, this, new Map());
  }

  /**
   * Return the id of the step's next such tool call, and a function that frees the id again.
   *
   * This is the Python SDK's recipe. Agents of any release replay each other's steps, so it cannot
   * change.
   */
  nextId(tool: string, args: Json): { id: string; release(): void } {
    const digest = this.#hash(encode([...this.scope, tool]) + encode(args));
    const taken = this.repeats?.get(digest.toString("hex")) ?? new Set();
    this.repeats?.set(digest.toString("hex"), taken);
    let number = 1;
    while (taken.has(number)) number++;
    taken.add(number);
    const id = this.#hash(Buffer.concat([digest, Buffer.from(`${number}`)])).toString("hex");
    return { id, release: () => taken.delete(number) };
  }

  /** `isNew` is false for an earlier turn's action, which `undoOnError` must not undo. */
  async addWrite(write: Write, isNew = true): Promise<void> {
    this.#writes.set(write.actionId, write);
    const [oldest = ""] = this.#writes.keys();
    if (this.#writes.size > MAX_WRITES) this.#writes.delete(oldest);
    await Promise.all([
      isNew && this.onWrite?.(write.actionId),
      this.outer?.addWrite(write, isNew),
    ]);
  }

  #hash(text: string | Buffer): Buffer {
    return blake2b(Buffer.from(text), this.idKey);
  }
}
