/** One tool call, from before it runs until its outcome is recorded. */

import { AsyncLocalStorage } from "node:async_hooks";
import { AmendsError, asError, Failed } from "../errors.js";
import { snapshot } from "../values/snapshot.js";
import { admit } from "./admission.js";
import type { Draft } from "./draft.js";
import { ACTION_FIELDS, type ActionFields, eventFields, type Status, storable } from "./fields.js";

export type ActionOptions = ActionFields & {
  /**
   * What led to the tool call, such as a model's id for it. The same step again is a replay. With
   * `null` it is never one, even in a call that is replayed.
   */
  step?: string | number | null | undefined;
  /** This counts only if no call is open. */
  callId?: string | undefined;
  /** This counts only if no call is open. */
  tenantId?: string | undefined;
};

const STATUSES = ["started", "held", "lapsed", "failed", "committed"];
const running = new AsyncLocalStorage<RunningAction>();

/** Return the action of the running tool. It throws AmendsError outside a recorded tool. */
export function current(): RunningAction {
  const action = running.getStore();
  if (!action) throw new AmendsError("current() works only inside a tool that a Ledger records.");
  return action;
}

export class RunningAction {
  /** Assign this to record something other than what the tool returns. */
  result: unknown;
  readonly #draft: Draft;
  readonly #innerFailures = new Set<unknown>();
  #isStatusStated = false;
  #hasEnded = false;

  private constructor(draft: Draft) {
    this.#draft = draft;
  }

  /** @internal */
  static async run<Result>(
    draft: Draft,
    tool: (action: RunningAction) => Result,
  ): Promise<Awaited<Result>> {
    const replay = await admit(draft);
    if (replay) return replay.result as Awaited<Result>;
    const action = new RunningAction(draft);
    try {
      // A lazy promise, such as a query builder, does its work when it is awaited.
      const result = await running.run(action, async () => await tool(action));
      if (result instanceof Error) action.#threw(result);
      else action.#returned(result);
      return result;
    } catch (error) {
      action.#threw(error);
      throw error;
    } finally {
      action.#hasEnded = true;
      await draft.send();
    }
  }

  get actionId(): string {
    return this.#draft.actionId;
  }

  /**
   * The key to pass to the provider, which is the same on a replay. Reading it tells amends that the
   * tool passes it on, so that replays count as one effect.
   */
  get idempotencyKey(): string {
    const draft = this.#draft;
    const isFirst = !draft.tookKey;
    draft.tookKey = true;
    // Under a limit this is reported at once, so that a replay after a kill uses no more budget.
    if (isFirst && draft.hasHold && draft.mayBeReplayed) void draft.send();
    return String(draft.fields.idempotency_key);
  }

  /**
   * Add fields such as `priorState`, while the tool runs or afterwards. For a write, it returns once
   * they are durable. It never throws: a field that cannot be set is logged and left out.
   */
  async set({ status, ...fields }: ActionFields & { status?: Status }): Promise<void> {
    const draft = this.#draft;
    const { settings, gate } = draft.connection;
    for (const [name, value] of Object.entries(fields)) {
      if (ACTION_FIELDS.includes(name)) {
        Object.assign(draft.fields, eventFields({ [name]: value }, ACTION_FIELDS));
      } else {
        settings.warn(`${JSON.stringify(name)} is not a field of an action, and is left out.`);
      }
    }
    if (status && STATUSES.includes(status)) {
      draft.status = status;
      this.#isStatusStated = true;
    } else if (status) {
      settings.warn(`${JSON.stringify(status)} is not a status, and is left out.`);
    }
    if (fields.idempotencyKey) draft.tookKey = true;
    draft.isWrite ||= gate.summary.classOf(draft.fields) !== 0;
    if (draft.isWrite || this.#hasEnded) await draft.send();
  }

  #returned(returned: unknown): void {
    const draft = this.#draft;
    const result = this.result === undefined ? returned : this.result;
    if (result !== undefined) draft.fields.result = snapshot(result).value;
    if (!this.#isStatusStated) draft.status = undefined;
    if (draft.status !== "started") draft.tookKey ??= false; // Unfinished work may yet read the key.
  }

  #threw(error: unknown): void {
    const draft = this.#draft;
    draft.tookKey ??= false;
    // Most messages are left out, because they may contain a URL's key or a secret argument.
    let description = asError(error).name;
    if (error instanceof Failed) {
      // A Failed from a nested tool does not prove that this tool changed nothing.
      if (!this.#innerFailures.has(error)) draft.status = "failed";
      const outer = running.getStore();
      if (outer) outer.#innerFailures.add(error);
      const redacts = draft.connection.gate.summary.rulesOf(draft.fields)?.redact?.length;
      if (error.message && !redacts) description += `: ${error.message}`;
    }
    draft.fields.attempt_error = storable(String(description), 500);
  }
}
