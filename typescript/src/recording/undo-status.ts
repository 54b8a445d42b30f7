/** Looks up the undo status of a call's actions, and waits for undos that were requested. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "../delivery/connection.js";
import { asError, Unavailable } from "../errors.js";
import type { Write } from "./turn.js";

const POLL_MS = 100;
const IDS_AT_ONCE = 10; // The longest ids must still fit into a URL.
const PENDING = ["requested", "running"] as const;
// These are about running a proposal, so they do not show that its undo has been requested.
const RUN_REASONS = ["approve_to_run", "cannot_run", "run_conflict", "run_failed", "run_in_doubt"];

/** Only `cancelled`, `reversed` and `compensated` mean that the action is undone. */
export type UndoState =
  | "none"
  | (typeof PENDING)[number]
  | ("review" | "orphaned" | "refused" | "failed" | "unknown")
  | ("cancelled" | "reversed" | "compensated" | "recorded" | "kept");

export interface UndoStatus {
  actionId: string;
  tenantId: string;
  tool: string | null;
  undoState: UndoState;
  reason: string | null;
  /** What the agent can truthfully tell the customer, such as "was reversed". */
  promise: string;
  outlook: "undoable" | "final" | "uncertain" | "undone" | "nothing";
  /** When the action stops being undoable, in ISO 8601. */
  until: string | null;
}

type Row = Omit<UndoStatus, "actionId" | "tenantId" | "undoState"> & {
  action_id: string;
  tenant_id: string;
  undo_state: UndoState;
};

/** Ask the ledger about a call's writes. Throws Unavailable if the answer could miss one. */
export async function lookUp(
  { outbox, server }: Connection,
  question: Record<string, string>,
): Promise<UndoStatus[]> {
  try {
    if (!(await outbox.flush())) throw new Error("Events still wait in the spool.");
    const path = `/v1/call-writes?${new URLSearchParams(question)}`;
    return (await server.ask<{ writes: Row[] }>({ path, expects: "writes" })).writes.map(fromRow);
  } catch (error) {
    const call = JSON.stringify(question.call_id);
    throw new Unavailable(`The writes of ${call} cannot be looked up. ${asError(error).message}`);
  }
}

/** Return the status of a write that the ledger has said nothing about. */
export function unconfirmed(tenantId: string, actionId: string, write?: Write): UndoStatus {
  return {
    actionId,
    tenantId,
    tool: write?.tool ?? null,
    undoState: "none",
    reason: null,
    promise: "nothing can be promised until the ledger answers",
    outlook: "uncertain",
    until: null,
  };
}

/** Poll until no undo is pending, or the time is up. A failure to poll is only logged. */
export async function waitForUndos(
  connection: Connection,
  known: UndoStatus[],
  waitMs: number,
): Promise<UndoStatus[]> {
  const deadline = performance.now() + waitMs;
  const statuses = known.map((status) => (showsRequest(status) ? status : asRequested(status)));
  for (;;) {
    const failure = await poll(connection, statuses).catch(asError);
    const left = deadline - performance.now();
    if (left > 0 && (failure || statuses.some(isPending))) {
      await sleep(Math.min(left, POLL_MS));
      continue;
    }
    if (failure) connection.settings.warn(`cannot read the status of an undo. ${failure.message}`);
    return statuses;
  }
}

/** Update `statuses` in place, except where the ledger has not processed the request yet. */
async function poll({ server }: Connection, statuses: UndoStatus[]): Promise<void> {
  for (let start = 0; start < statuses.length; start += IDS_AT_ONCE) {
    const query = new URLSearchParams();
    for (const { tenantId, actionId } of statuses.slice(start, start + IDS_AT_ONCE)) {
      query.set("tenant_id", tenantId);
      query.append("action_id", actionId);
    }
    const request = { path: `/v1/undo-requests?${query}`, expects: "undos" };
    const { undos } = await server.ask<{ undos: Row[] }>(request);
    for (const [index, status] of undos.map(fromRow).entries()) {
      if (showsRequest(status)) statuses[start + index] = status;
    }
  }
}

function fromRow({ action_id, tenant_id, undo_state, ...rest }: Row): UndoStatus {
  return { actionId: action_id, tenantId: tenant_id, undoState: undo_state, ...rest };
}

function showsRequest({ undoState, reason }: UndoStatus): boolean {
  return undoState !== "none" && !RUN_REASONS.includes(reason ?? "");
}

function asRequested(status: UndoStatus): UndoStatus {
  return { ...status, undoState: "requested", reason: null };
}

function isPending({ undoState }: UndoStatus): boolean {
  return PENDING.some((state) => state === undoState);
}
