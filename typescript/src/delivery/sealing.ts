/**
 * Keeps secrets off the disk. Only the server can redact an event, so one that may contain a secret
 * is spooled encrypted, beside the few plain fields that still make it an action if the key is gone.
 */

import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { containerIn, encode, isObject, type JsonObject } from "../values/json.js";
import { mayHoldSecret } from "../values/secrets.js";
import type { GateSummary } from "./gate-summary.js";

const CIPHER = "aes-256-gcm";
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
// biome-ignore format: a list of names
const PLAIN_FIELDS = [
  "type", "tenant_id", "call_id", "action_id", "tool", "ts", "status", "class", "agent_id", "model",
  "prompt_version", "tool_version", "amount", "currency", "amends_attempt", "amends_took_key",
  "request_id", "amends_turn", "by", "last", "is_step", "latest_write",
];

/** Return the event's line for the spool. Until the catalog is known, any field may be secret. */
export function sealed(event: JsonObject, summary: GateSummary, key: Buffer): string {
  const line = encode(event);
  const mayRedact = !summary.answer.ledger_id || summary.rulesOf(event)?.redact?.length;
  if (!(mayRedact || mayHoldSecret(line))) return line;
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv(CIPHER, key, nonce);
  const box = Buffer.concat([nonce, cipher.update(line), cipher.final(), cipher.getAuthTag()]);
  const plain = Object.entries(event).filter(([name]) => PLAIN_FIELDS.includes(name));
  // Without its result, a report that states no status would count as a success.
  const status = "tool" in event && { status: "started" };
  return encode({ ...status, ...Object.fromEntries(plain), amends_sealed: box.toString("base64") });
}

/** Return the line to send. If the key has changed, that has only the plain fields. */
export function unsealed(line: string, key: Buffer): { line: string; isWhole: boolean } {
  const event = line.includes('"amends_sealed"') && containerIn(line);
  if (!(isObject(event) && typeof event.amends_sealed === "string")) return { line, isWhole: true };
  const { amends_sealed, ...plain } = event;
  const box = Buffer.from(amends_sealed, "base64");
  try {
    const cipher = createDecipheriv(CIPHER, key, box.subarray(0, NONCE_BYTES));
    cipher.setAuthTag(box.subarray(-TAG_BYTES));
    const text = cipher.update(box.subarray(NONCE_BYTES, -TAG_BYTES));
    return { line: Buffer.concat([text, cipher.final()]).toString(), isWhole: true };
  } catch {
    return { line: encode(plain), isWhole: false };
  }
}
