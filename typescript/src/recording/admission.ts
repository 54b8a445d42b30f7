/** Takes a write through the gate, and records it before it runs. */

import { AmendsError, asError, Blocked, type BlockedReason, NotStored } from "../errors.js";
import { encode, isObject, type Json } from "../values/json.js";
import { REDACTED } from "../values/secrets.js";
import type { Draft } from "./draft.js";

/** The answer to `POST /v1/holds`. */
interface Grant {
  /** `queued` is newly recorded for a person to approve. `waiting` was queued earlier. */
  outcome: "granted" | "replayed" | "queued" | "waiting" | "refused";
  action_id: string;
  is_repeat: boolean;
  ts?: string;
  result?: Json;
  reason?: BlockedReason;
  error?: string;
}

/**
 * Return once the action may run, or throw Blocked. If the write is a replay that must not run
 * again, return its recorded result.
 */
export async function admit(draft: Draft): Promise<{ result: Json } | undefined> {
  const { gate, outbox } = draft.connection;
  await gate.refreshFor(draft.fields);
  draft.takeId();
  draft.isWrite = gate.summary.classOf(draft.fields) !== 0;
  if (!draft.isWrite) return undefined;
  checkControls(draft);
  if (gate.summary.mustAsk(draft.fields)) {
    const grant = await requestHold(draft);
    if (grant.outcome === "queued" || grant.outcome === "waiting") {
      await draft.addToTurn(grant.action_id, grant.outcome === "queued"); // So it can be withdrawn.
      throw blocked(draft, "needs_approval", grant.error ?? "", grant.action_id);
    }
    await adopt(draft, grant);
    if (grant.outcome === "replayed") return { result: recordedResult(draft, grant) };
  } else {
    const failure = await outbox.sendStart(draft.report());
    if (failure) throw await unrecorded(draft, failure);
    await draft.addToTurn();
  }
  await gate.refreshFor(draft.fields);
  const frozen = gate.summary.whyFrozen(draft.fields); // A freeze may have come during the wait.
  if (!frozen) return undefined;
  await draft.sendNeverRan();
  throw blocked(draft, "frozen", frozen);
}

/** Return once the ledger has the proposal. */
export async function propose(draft: Draft): Promise<void> {
  if (draft.unseen) {
    throw new AmendsError(
      `${draft.tool} cannot be proposed: its args have a ${draft.unseen}, which is not data.`,
    );
  }
  draft.isProposal = true;
  draft.status = "held";
  await draft.connection.gate.refreshFor(draft.fields);
  draft.takeId();
  checkControls(draft);
  await adopt(draft, await requestHold(draft));
}

function checkControls(draft: Draft): void {
  const { gate, settings } = draft.connection;
  const frozen = gate.summary.whyFrozen(draft.fields);
  if (frozen) throw blocked(draft, "frozen", frozen);
  const outage = gate.whyUnavailable(draft.fields);
  if (outage) throw blocked(draft, "unavailable", outage);
  // Its id would differ from that of a replay that knows which arguments to leave out.
  const idNeedsCatalog = draft.mayBeReplayed && !settings.idKey.length;
  if (idNeedsCatalog && !gate.summary.answer.ledger_id && !settings.onUnavailable) {
    const why = "A step's ids need the catalog, which has never been read, or AMENDS_ID_SECRET.";
    throw blocked(draft, "unavailable", why);
  }
}

/** A hold is never spooled. This throws if it is refused, or not answered. */
async function requestHold(draft: Draft): Promise<Grant> {
  const body = encode({ ...draft.report(), ...(draft.unseen && { amends_unseen: draft.unseen }) });
  draft.hasHold = true;
  const grant = await draft.connection.server
    .ask<Grant>({ path: "/v1/holds", body, expects: "outcome" })
    .catch(async (error) => {
      throw await unrecorded(draft, asError(error));
    });
  if (grant.outcome !== "refused") return grant;
  // An id that an earlier run used is not freed, so that later ids still match that run's.
  if (grant.is_repeat) draft.releaseId = () => {};
  throw blocked(draft, grant.reason ?? "unavailable", grant.error ?? "");
}

/** Take the id and time of the action that was approved, or that this one repeats. */
function adopt(draft: Draft, { action_id, ts }: Grant): Promise<void> {
  Object.assign(draft.fields, { action_id }, ts && { ts });
  return draft.addToTurn();
}

function recordedResult(draft: Draft, { result = null }: Grant): Json {
  const committed = `It is committed as ${draft.actionId}`;
  if (isObject(result) && Object.keys(result).sort().join() === "bytes,sha256,shortened") {
    throw new Blocked(draft.tool, "replayed", `${committed}. Its result was too large to keep.`);
  }
  if (encode(result).includes(REDACTED)) {
    const why = `${committed}. Its result was redacted: see the catalog's \`keep\`.`;
    throw new Blocked(draft.tool, "replayed", why);
  }
  return result;
}

/** If the first report may have arrived after all, report that the tool never ran. */
async function unrecorded(draft: Draft, failure: Error): Promise<Error> {
  const mayHaveArrived = !(failure instanceof NotStored);
  if (mayHaveArrived) await draft.sendNeverRan();
  if (mayHaveArrived && draft.isProposal) {
    return new AmendsError(
      `The proposal ${draft.actionId} may have arrived. It is reported as failed, which stops it ` +
        `if that report arrives in time. ${failure.message}`,
    );
  }
  return blocked(draft, "unavailable", `It could not be recorded. ${failure.message}`);
}

function blocked(draft: Draft, reason: BlockedReason, detail: string, actionId?: string): Blocked {
  draft.releaseId();
  return new Blocked(draft.tool, reason, detail, actionId);
}
