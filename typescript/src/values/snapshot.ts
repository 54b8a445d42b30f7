/** Copies any value as JSON at once, so that later changes to it are not recorded. */

import { createHash } from "node:crypto";
import { EventEmitter } from "node:events";
import { byCodePoint, encode, isObject, type Json, mapMembers } from "./json.js";

const MAX_DEPTH = 90; // The server would drop a whole result that is over 100 levels deep.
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
    if (value instanceof Response) return { ok: value.status < 400, status: value.status };
    const members = value instanceof Map ? [...value] : Object.entries(value);
    if (!(value instanceof Map || isData(value, ancestors.size === 1))) return placeholder(value);
    const given = members.filter(([, item]) => item !== undefined);
    return Object.fromEntries(given.map(([key, item]) => [keyOf(copy(key)), copy(item)]));
  }

  return { value: shortened(copy(root)), unseen };
}

function keyOf(key: Json): string {
  return typeof key === "string" ? key : encode(key);
}

/**
 * An instance with methods may be a client that contains a password. It counts as data only if it
 * is the whole value, as a database's entity often is.
 */
function isData(value: object, isWhole: boolean): boolean {
  const prototype = Object.getPrototypeOf(value);
  if (!prototype || !Object.getPrototypeOf(prototype)) return true;
  if (value instanceof EventEmitter || !Object.keys(value).length) return false;
  const isBare = Object.getOwnPropertyNames(prototype).length === 1;
  return isWhole || (isBare && Object.getPrototypeOf(prototype) === Object.prototype);
}

/** An object's large members go first, because another member may be the ref. */
function shortened(value: Json): Json {
  if (Buffer.byteLength(encode(value)) <= MAX_BYTES) return value;
  const rest = isObject(value) ? mapMembers(value, (item) => stubIfOver(1_000_000, item)) : value;
  return stubIfOver(MAX_BYTES, rest);
}

function stubIfOver(maxBytes: number, value: Json): Json {
  const text = encode(value);
  const bytes = Buffer.byteLength(text);
  if (bytes <= maxBytes) return value;
  return { shortened: true, bytes, sha256: createHash("sha256").update(text).digest("hex") };
}
