/** An action as its agent knows it so far: its id, its fields, and the reports made from them. */

import type { Connection } from "../delivery/connection.js";
import type { JsonObject } from "../values/json.js";
import { withoutSecrets } from "../values/secrets.js";
import { snapshot } from "../values/snapshot.js";
import { openCall } from "./call.js";
import { type Status, storable } from "./fields.js";
import { newId, Turn } from "./turn.js";

const MAX_ID_LENGTH = 512;

export class Draft {
  readonly tool: string;
  readonly fields: JsonObject;
  /** The type of an argument that has no JSON form. */
  readonly unseen: string | undefined;
  /** Without a status, the server works it out from the result. */
  status: Status | undefined = "started";
  isWrite = true;
  isProposal = false;
  hasHold = false;
  /** Whether the tool has read its idempotency key. It is undefined while the tool still may. */
  tookKey: boolean | undefined;
  /** Frees a blocked write's id, so that a step gets the same ids with or without the block. */
  releaseId = () => {};
  readonly #turn: Turn | undefined;
  /** Whether a replay would get the same id. Otherwise the id is random. */
  readonly mayBeReplayed: boolean;

  /** The open call's fields override `defaults`, and `given` overrides both. */
  constructor(
    readonly connection: Connection,
    tool: string,
    args: unknown,
    { defaults, given }: Record<"defaults" | "given", JsonObject>,
    step?: string | number | null,
  ) {
    const call = openCall.getStore();
    const { value, unseen } = snapshot(args ?? {});
    this.tool = storable(String(tool), MAX_ID_LENGTH) || "?";
    this.unseen = unseen;
    this.fields = {
      ...defaults,
      ...call?.fields,
      ...given,
      ...(call && { call_id: call.callId, tenant_id: call.tenantId }),
      tool: this.tool,
      args: value,
      ts: new Date().toISOString(),
      amends_attempt: newId().slice(0, 16),
    };
    const { tenant_id, call_id } = this.fields;
    const scope = [String(tenant_id), String(call_id)];
    const turn = call?.turn ?? (call_id ? new Turn(scope, connection.settings.idKey) : undefined);
    this.#turn = step === undefined || step === null ? turn : turn?.nested(step);
    this.mayBeReplayed = step !== null && this.#turn?.isStep === true;
  }

  get actionId(): string {
    return String(this.fields.action_id);
  }

  /** Call this once the catalog is known, since that says which arguments an id must not reveal. */
  takeId(): void {
    const { fields, connection } = this;
    const { args = null } = fields;
    const given = (args as JsonObject | null) ?? {};
    const ownKey = given.idempotencyKey ?? given.idempotency_key;
    const redacted = () => withoutSecrets(args, connection.gate.summary.rulesOf(fields)?.redact);
    fields.action_id = newId();
    if (this.#turn && this.mayBeReplayed) {
      // Unless the hash is keyed, a short secret could be guessed from it.
      const isKeyed = connection.settings.idKey.length > 0;
      const { id, release } = this.#turn.nextId(this.tool, isKeyed ? args : redacted());
      fields.action_id = id;
      this.releaseId = release;
    }
    if (isKey(ownKey) && Object.values(redacted() ?? {}).includes(ownKey)) {
      fields.idempotency_key ??= ownKey;
    }
    if (fields.idempotency_key) this.tookKey = true;
    fields.idempotency_key ??= this.actionId;
  }

  /** Every report has all fields, so the catalog can fill it and reports need no order. */
  report(): JsonObject {
    const report: JsonObject = { ...this.fields, ...(this.status && { status: this.status }) };
    if (this.isProposal) {
      delete report.amends_attempt;
      if (this.status === "held") report.type = "action.proposed";
    } else if (this.isWrite && this.tookKey !== undefined) {
      report.amends_took_key = this.tookKey;
    }
    return report;
  }

  /** Send the report. A write waits until that is durable, since it has what an undo needs. */
  async send(): Promise<void> {
    if (!this.isWrite) return this.connection.outbox.buffer(this.report());
    await Promise.all([this.connection.outbox.send(this.report()), this.addToTurn()]);
  }

  sendNeverRan(): Promise<void> {
    this.status = "failed";
    this.fields.attempt_error = "Blocked";
    return this.send();
  }

  /** Let the call undo this write. */
  async addToTurn(actionId = this.actionId, isNew = true): Promise<void> {
    const hasFailed = this.status === "failed" || this.status === "lapsed";
    await this.#turn?.addWrite({ actionId, tool: this.tool, hasFailed }, isNew);
  }
}

function isKey(key: unknown): key is string {
  return typeof key === "string" && key.length <= MAX_ID_LENGTH && /^\P{C}+$/u.test(key);
}
