/** JSON that keeps every digit of a large integer, and is written as the Python SDK writes it. */

import { randomUUID } from "node:crypto";

export type Json = null | boolean | number | bigint | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const BIGINT_MARK = randomUUID();

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Write compact JSON with sorted keys, so that equal values give equal text. */
export function encode(value: Json): string {
  if (Array.isArray(value)) return `[${value.map(encode).join(",")}]`;
  if (!isObject(value)) return typeof value === "bigint" ? String(value) : JSON.stringify(value);
  const members = Object.entries(value).sort(([one], [other]) => byCodePoint(one, other));
  return `{${members.map(([key, item]) => `${encode(key)}:${encode(item)}`).join(",")}}`;
}

/** Parse JSON. An integer that a number would round, such as a 64-bit id, becomes a bigint. */
export function decode(text: string): Json {
  const rounded = JSON.parse(text);
  if (!/\d{16}/.test(text)) return rounded;
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(+token) ? `"${BIGINT_MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(BIGINT_MARK)
      ? BigInt(value.slice(BIGINT_MARK.length))
      : value,
  );
}

/** Parse a text that is a JSON object or array. Scalars stay text, since `12e45` may be an id. */
export function containerIn(text: string): Json | undefined {
  try {
    return /^\s*[{[]/.test(text) ? decode(text) : undefined;
  } catch {
    return undefined;
  }
}

export function mapMembers(
  object: JsonObject,
  change: (item: Json, key: string) => Json,
): JsonObject {
  return Object.fromEntries(Object.entries(object).map(([key, item]) => [key, change(item, key)]));
}

export function byCodePoint(one: string, other: string): number {
  return Buffer.compare(Buffer.from(one), Buffer.from(other));
}
