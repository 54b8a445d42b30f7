/**
 * Finds what may be secret, for the two things that the server cannot redact: ids and the spool.
 *
 * The server's rules are exact, and need the real values to find their copies. These only have to
 * miss nothing, because what they find is hidden and never changed.
 */

import { encode, isObject, type Json, type JsonObject, mapMembers } from "./json.js";

export const REDACTED = "[redacted]";

// Any text in which the server finds a secret matches one of these, once it is in lower case and
// without separators.
const HINTS = [
  /passw|passphrase|apikey|privatekey|(api|client|webhook|signing)secret|secret(access)?key/,
  /(api|access|refresh|auth)token|authori[sz]ation|bearer|ccnum|cv[cv]|securitycode/,
  /card(s|details|info)?([\\"':=#[<>\s]|\\[rt]|%5[bf]){0,99}(n|secur|verif|\d|\{)|card\\*"\s*[,}]/,
  /:[/\\]{2,9}[^/@":]{0,500}:[^@"]{0,500}@/, // A URL with a password.
  /\\u00[2-7]/, // A JSON escape, which may hide any of the others.
];

// Names are matched as lower-case words joined by `_`. Most may have more words in front, as
// `new_password` does. None may have more behind, so `authorization_id` is ordinary.
const SECRET_NAMES = [
  /(passwords?|passwd|passphrase|(^|_)pass_(word|phrase))(_(\d|confirm|confirmation|again))?$/,
  /api_?(keys?|secret|token)$/,
  /(^|_)((secret|private|secret_?access)_?key|(client|webhook|signing)_?secret)$/,
  /(^|_)(access|refresh|auth|bearer)_?token$/,
  /(^|_)((credit|debit)?card_?(numbers?|num|no)|cc_?(number|num))$/,
  /(^|_)((card)?cv[cv](_2|_code|_number)?|(security|card_?verification)_?(code|value))$/,
  /(^|_)authori[sz]ation(_header)?$/,
];
const CARD_NUMBER = /^\d([ -]?\d){12,18}$/;
const MIN_COPY_LENGTH = 4;
const MAX_COPIES_SEARCHED = 100;

export function mayHoldSecret(text: string): boolean {
  const plain = text.toLowerCase().replace(/[ _.-]/g, "");
  return HINTS.some((hint) => hint.test(plain));
}

/**
 * Return a tool call's arguments without the catalog's `redact` paths, the values that are secret
 * for every tool, and the texts that may contain either.
 */
export function withoutSecrets(args: Json, redact: string[] = []): Json {
  const paths = redact.map(stepsOf).filter(([field]) => field === "args" || field === "inputs");
  if (!paths.length && !mayHoldSecret(encode(args))) return args;
  const secrets = new Set<string>();

  function hide(value: Json): Json {
    if (typeof value === "object") Object.values(value ?? {}).forEach(hide);
    else if (String(value).length >= MIN_COPY_LENGTH) secrets.add(String(value));
    return REDACTED;
  }

  /** `rest` has the remaining steps of each path, and `name` the keys that lead to the value. */
  function hideSecrets(value: Json, rest: string[][], name: string): Json {
    if (value === null) return value;
    if (rest.some((path) => !path.length)) return hide(value);
    if (value === "" || typeof value === "boolean") return value;
    if (isSecret(name, value)) return hide(value);
    if (Array.isArray(value)) {
      // In `["Authorization", "..."]` or `["--password", "..."]`, an item names the next one.
      return value.map((item, index) => {
        const below = rest.map((path) => path.slice(path[0] === `${index}` ? 1 : 0));
        return hideSecrets(item, below, `${name}.${labelIn(value[index - 1])}`);
      });
    }
    if (isObject(value)) {
      return mapMembers(value, (item, key) => {
        const steps = stepsOf(key);
        const below = rest.filter((path) =>
          path.slice(0, steps.length).every((s, n) => s === steps[n]),
        );
        const remaining = below.map((path) => path.slice(steps.length));
        return hideSecrets(item, remaining, `${name}.${nameOf(value, key)}`);
      });
    }
    // A path may also lead into text that is JSON.
    const isSuspect =
      typeof value === "string" && (mayHoldSecret(value) || (rest.length && value.includes("{")));
    return isSuspect ? REDACTED : value;
  }

  const clean = hideSecrets(
    args,
    paths.map((path) => path.slice(1)),
    "",
  );
  return withoutCopies(clean, [...secrets].slice(0, MAX_COPIES_SEARCHED));
}

function withoutCopies(value: Json, secrets: string[]): Json {
  if (Array.isArray(value)) return value.map((item) => withoutCopies(item, secrets));
  if (isObject(value)) return mapMembers(value, (item) => withoutCopies(item, secrets));
  const isCopy = typeof value === "string" && secrets.some((secret) => value.includes(secret));
  return isCopy ? REDACTED : value;
}

function isSecret(name: string, value: Json): boolean {
  const words = name.slice(-100).match(/[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+/g) ?? [];
  const plain = words.join("_").toLowerCase();
  const isCardNumber = typeof value !== "object" && CARD_NUMBER.test(String(value));
  return (isCardNumber && /card|number$/.test(plain)) || SECRET_NAMES.some((n) => n.test(plain));
}

/** An object may say what a member is: `{ name: "api_key", value }`, `{ type: "card", number }`. */
function nameOf(object: JsonObject, key: string): string {
  const { name, key: label, header, field, Name, Key, type } = object;
  if (/^value$/i.test(key)) return labelIn(name ?? label ?? header ?? field ?? Name ?? Key) || key;
  return /card$/i.test(labelIn(type ?? object.object)) ? `card.${key}` : key;
}

function labelIn(value: Json | undefined): string {
  return typeof value === "string" && /^[\w.-]{1,100}$/.test(value) ? value : "";
}

/** Paths are compared without case, spaces, dashes and underscores. */
function stepsOf(name: string): string[] {
  return name
    .toLowerCase()
    .replace(/[\s_-]/g, "")
    .split(".");
}
