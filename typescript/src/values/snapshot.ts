/** Copies any value as JSON at once, so that later changes to it are not recorded. */

import { createHash } from "node:crypto";
import { EventEmitter } from "node:events";
import { byCodePoint, encode, type Json } from "./json.js";

const MAX_DEPTH = 200;
// The server shortens a value above 1 MB after it has read the catalog's templates from it. This
// bound only keeps a report within the size of a request.
const MAX_BYTES = 8_000_000;

export interface Snapshot {
  value: Json;
  /** The type of the first part that has no JSON form, and is recorded as `"<ItsType>"`. */
  unseen: string | undefined;
}

/** This never throws. */
export function snapshot(root: unknown): Snapshot {
  const ancestors = new Set<unknown>();
  const seen = new Set<unknown>();
  let hasCycle = false;
  let unseen: string | undefined;

  function placeholder(value: unknown): string {
    const type = (typeof value === "object" && value?.constructor?.name) || typeof value;
    unseen ??= type;
    return `<${type}>`;
  }

  function copy(value: unknown): Json {
    if (value === undefined || value === null) return null;
    if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
    if (typeof value === "function" || typeof value === "symbol") return placeholder(value);
    if (typeof value !== "object") return value as string | boolean | bigint;
    hasCycle ||= ancestors.has(value);
    // Objects that all link to each other have more paths than could ever be written out.
    if ((hasCycle && seen.has(value)) || ancestors.size > MAX_DEPTH) return placeholder(value);
    ancestors.add(value);
    seen.add(value);
    try {
      return copyObject(value);
    } catch {
      return placeholder(value); // A getter or `toJSON` threw.
    } finally {
      ancestors.delete(value);
    }
  }

  function copyObject(value: object): Json {
    if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
    if ("toJSON" in value && typeof value.toJSON === "function") return copy(value.toJSON());
    if (Array.isArray(value)) return Array.from(value, copy);
    if (value instanceof Set) {
      return Array.from(value, copy).sort((one, other) => byCodePoint(encode(one), encode(other)));
    }
    // As JSON, these two would be `{}`, which reads as a success.
    if (value instanceof Error) return { error: `${value.name}: ${value.message}` };
    if (value instanceof Response) return { ok: value.ok, status: value.status };
    const members = value instanceof Map ? [...value] : Object.entries(value);
    const isPlain =
      value instanceof Map || [Object, undefined].includes(value.constructor as never);
    // A client or a socket may contain a password, and an instance may keep its state private.
    if (value instanceof EventEmitter || !(isPlain || members.length)) return placeholder(value);
    const given = members.filter(([, item]) => item !== undefined);
    return Object.fromEntries(given.map(([key, item]) => [keyOf(copy(key)), copy(item)]));
  }

  return { value: shortened(copy(root)), unseen };
}

function keyOf(key: Json): string {
  return typeof key === "string" ? key : encode(key);
}

function shortened(value: Json): Json {
  const text = encode(value);
  const bytes = Buffer.byteLength(text);
  if (bytes <= MAX_BYTES) return value;
  return { shortened: true, bytes, sha256: createHash("sha256").update(text).digest("hex") };
}
