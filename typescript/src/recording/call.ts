/** A conversation or agent run, to which the actions inside its block belong. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Connection } from "../delivery/connection.js";
import { AmendsError, asError, Unavailable } from "../errors.js";
import type { JsonObject } from "../values/json.js";
import { refuseUnknown, storable } from "./fields.js";
import { newId, Turn } from "./turn.js";
import { lookUp, type UndoStatus, unconfirmed, waitForUndos } from "./undo-status.js";

export interface UndoOptions {
  /** Undo these actions of the call. An empty list undoes nothing. */
  actionIds?: string[];
  /** Undo the call's last writes, whichever turn or process made them. */
  last?: number;
  /** How long to wait for the outcomes. The default is not to wait. */
  waitMs?: number | undefined;
  reason?: string | undefined;
}

/** A call's writes by outlook, oldest first. Writes that left nothing to undo are omitted. */
export type Summary = Record<"final" | "undoable" | "uncertain" | "undone", UndoStatus[]> & {
  /** The earliest `until` of the undoable writes. */
  until: string | null;
};

/** The writes that a turn's latest `undo({ last })` chose. */
interface Choice {
  latestWrite: string | undefined; // The turn's newest write at that time.
  writes: UndoStatus[];
  isLocal: boolean; // The choice was made without the ledger.
}

/** @internal */
export const openCall = new AsyncLocalStorage<Call>();

export class Call {
  readonly callId: string;
  readonly tenantId: string;
  /** @internal */
  readonly fields: JsonObject;
  /** @internal */
  readonly turn: Turn;
  readonly #connection: Connection;
  readonly #agentId: string | null;
  #choice: Choice | undefined;

  /** @internal */
  constructor(
    connection: Connection,
    agent: JsonObject,
    fields: JsonObject,
    step?: string | number,
  ) {
    const outer = openCall.getStore();
    this.callId = String(fields.call_id ?? newId());
    this.tenantId = String(fields.tenant_id ?? outer?.tenantId ?? agent.tenant_id);
    const same = outer?.callId === this.callId && outer.tenantId === this.tenantId ? outer : null;
    const turn = same?.turn ?? new Turn([this.tenantId, this.callId], connection.settings.idKey);
    this.fields = { ...same?.fields, ...fields, call_id: this.callId, tenant_id: this.tenantId };
    this.turn = turn.nested(step);
    this.#connection = connection;
    this.#agentId = (this.fields.agent_id ?? agent.agent_id ?? null) as string | null;
  }

  /**
   * Request the undo of some actions, of the call's `last` writes, or else of the whole call.
   *
   * It returns each action's undo status, newest first. Only the states `cancelled`, `reversed` and
   * `compensated` mean undone: an undo that failed is returned, and not thrown.
   *
   * `last` skips writes that another turn has asked to undo, and repeating it in one turn undoes
   * nothing more. It throws AmendsError, and requests nothing, if the ledger does not answer and
   * this turn has made fewer writes than `last`.
   */
  async undo(options: UndoOptions = {}): Promise<UndoStatus[]> {
    const { actionIds, last, waitMs = 0, reason } = checked(options);
    if (last) {
      const writes = await this.#chooseLast(Math.min(last, 2 ** 31 - 1));
      await this.#request(idsOf(writes), reason);
      return waitForUndos(this.#connection, writes, waitMs);
    }
    const writes = this.#ownStatuses(actionIds);
    await this.#request(idsOf(writes), reason, !actionIds);
    const all = actionIds || !waitMs ? writes : await this.#withEarlierTurns(writes);
    return waitForUndos(this.#connection, all, waitMs);
  }

  /** Sort the writes of the whole call. It throws AmendsError if the ledger does not answer. */
  async summary(): Promise<Summary> {
    const writes = await this.#lookUp();
    const having = (outlook: string) => writes.filter((write) => write.outlook === outlook);
    return {
      final: having("final"),
      undoable: having("undoable"),
      uncertain: having("uncertain"),
      undone: having("undone"),
      until: writes.flatMap((write) => write.until ?? []).sort()[0] ?? null,
    };
  }

  /** @internal */
  async runOrUndo<Result>(block: () => Result): Promise<Awaited<Result>> {
    // Failed writes are included, because in an earlier run of the step they may have succeeded.
    const actionIds = new Set<string>();
    let reason: string | undefined;
    this.turn.onWrite = async (actionId) => {
      // `Promise.all` rejects while its other tools go on, so a write may come after the error.
      const isLate = reason && !actionIds.has(actionId);
      actionIds.add(actionId);
      if (isLate) await this.#request([actionId], reason);
    };
    try {
      return await block();
    } catch (error) {
      reason = `the call ended in ${asError(error).name}`;
      await this.#request([...actionIds].reverse(), reason);
      throw error;
    }
  }

  /**
   * Have the ledger choose the last writes or, in an outage, choose among this turn's. The two
   * choices may differ, so a turn that asks again keeps its earlier choice.
   */
  async #chooseLast(last: number): Promise<UndoStatus[]> {
    const own = this.#ownStatuses();
    const latestWrite = own[0]?.actionId;
    const earlier = this.#choice?.latestWrite === latestWrite ? this.#choice : undefined;
    if (earlier?.isLocal && earlier.writes.length >= last) return earlier.writes.slice(0, last);
    const question = {
      last: `${last}`,
      amends_turn: this.turn.id,
      is_step: `${this.turn.isStep}`,
      ...(latestWrite && { latest_write: latestWrite }),
    };
    try {
      this.#choice = { latestWrite, writes: await this.#lookUp(question), isLocal: false };
    } catch (error) {
      const writes = earlier?.writes.length && !earlier.isLocal ? earlier.writes : own;
      if (writes.length < last) throw error;
      this.#choice = { latestWrite, writes: writes.slice(0, last), isLocal: true };
    }
    const { writes } = this.#choice;
    if (!writes.length && this.turn.isStep) {
      // This is recorded, so that a replay of the step also undoes nothing.
      const ids = { tenant_id: this.tenantId, call_id: this.callId };
      await this.#connection.outbox.send({ type: "call.asked", ...ids, ...question });
    }
    return writes;
  }

  async #withEarlierTurns(own: UndoStatus[]): Promise<UndoStatus[]> {
    try {
      const ownIds = new Set(idsOf(own));
      const all = (await this.#lookUp()).reverse();
      const known = all.filter(
        (write) => write.outlook !== "nothing" || ownIds.has(write.actionId),
      );
      const knownIds = new Set(idsOf(known));
      return [...own.filter((write) => !knownIds.has(write.actionId)), ...known];
    } catch (error) {
      if (own.length) return own;
      // An empty list would read as if everything were undone.
      throw new Unavailable(`The call's undo has been requested. ${asError(error).message}`);
    }
  }

  #ownStatuses(actionIds?: string[]): UndoStatus[] {
    const writes = new Map(this.turn.writes.map((write) => [write.actionId, write]));
    const ids = actionIds ?? [...writes.keys()];
    return ids.map((id) => unconfirmed(this.tenantId, id, writes.get(id)));
  }

  #lookUp(question = {}): Promise<UndoStatus[]> {
    return lookUp(this.#connection, {
      tenant_id: this.tenantId,
      call_id: this.callId,
      ...question,
    });
  }

  /**
   * Send one event for each action. They share a request id, so they are undone in order. A request
   * for the whole call also names its writes, since it may overtake a spooled report.
   */
  #request(actionIds: string[], reason: string | undefined, isWholeCall = false): Promise<void> {
    const request = {
      type: "undo.requested",
      request_id: newId(),
      amends_turn: this.turn.id,
      ts: new Date().toISOString(),
      tenant_id: this.tenantId,
      call_id: this.callId,
      by: this.#agentId,
      reason: reason ? storable(String(reason), 500) : null,
    };
    const named = actionIds.map((actionId) => ({ ...request, action_id: actionId }));
    return this.#connection.outbox.send(...(isWholeCall ? [request] : []), ...named);
  }
}

/** Without a choice the whole call is undone, so a choice that is missing or empty is an error. */
function checked(options: UndoOptions): UndoOptions {
  const { actionIds, last } = options ?? {};
  const isId = (id: unknown) => typeof id === "string" && id !== "";
  if (
    options?.constructor !== Object ||
    ("last" in options && !(Number.isInteger(last) && Number(last) > 0 && !actionIds)) ||
    ("actionIds" in options && !(Array.isArray(actionIds) && actionIds.every(isId)))
  ) {
    throw new AmendsError(
      "Give { actionIds } as a list of ids, or { last } as 1 or more, not both.",
    );
  }
  refuseUnknown(options, ["actionIds", "last", "waitMs", "reason"]);
  return options;
}

function idsOf(statuses: UndoStatus[]): string[] {
  return statuses.map((status) => status.actionId);
}
