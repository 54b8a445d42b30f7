/**
 * Keeps secrets out of the two things that the server cannot redact: the spool, and action ids.
 *
 * What is sent to the server is not redacted here. The server's search is wider, and it needs the
 * real values to find their copies and to tie an approval to them.
 */

import { containerIn, encode, isObject, type Json, type JsonObject, mapMembers } from "./json.js";
import { isCard, isSecretField, REDACTED, textWithoutSecrets } from "./secrets.js";

/** A tool's entry in the catalog. */
export interface ToolRules {
  class: number;
  redact?: string[];
  keep?: string[];
}

type Path = string[];
/** For each kind of rule, the rest of its paths from the current value down. */
type Paths = Record<"redact" | "keep" | "templates", Path[]>;
/** Returns what replaces a value, or undefined to look inside it. */
type Visitor = (value: Json, paths: Paths, name: string, parent: string) => Json | undefined;

const DATA_FIELDS = ["result", "prior_state", "new_state", "inverse", "url", "reason"];
const SIGN_OF_ERROR = /error|exception|fail|timed?.?out|denied|declined|"(ok|success)":false/i;
const MAX_DEPTH = 250; // JSON text can be nested without end.

export function redactEvent(event: JsonObject, rules: ToolRules | undefined): JsonObject {
  const pick = (...names: string[]) =>
    Object.fromEntries(Object.entries(event).filter(([name]) => names.includes(name)));
  // The args are redacted alone, so that they come out the same before and after the tool has run.
  const all = redact(pick("args", "attempt_error", ...DATA_FIELDS), rules);
  const clean = { ...event, ...all, ...redact(pick("args"), rules) };
  const hidesOutcome = !event.status && mayHideError(event.result ?? null, all.result ?? null);
  return hidesOutcome ? { ...clean, status: "started" } : clean;
}

/** The server reads the status from the result, and must not take what is left for the whole. */
function mayHideError(result: Json, redacted: Json): boolean {
  const text = encode(result);
  return redacted === REDACTED || (text !== encode(redacted) && SIGN_OF_ERROR.test(text));
}

function redact(fields: JsonObject, rules: ToolRules | undefined): JsonObject {
  const templates = JSON.stringify(rules ?? {}).match(/(?<=\{)[\w.-]+(?=\})/g) ?? [];
  const paths: Paths = {
    redact: (rules?.redact ?? []).map(parsePath),
    keep: (rules?.keep ?? []).map(parsePath),
    templates: templates.map(parsePath),
  };
  const secrets = new Map<string, string>(); // Each with the name of its field.

  const collect: Visitor = (value, _, name) => {
    if (isScalar(value) && value !== REDACTED) secrets.set(String(value).trim(), name);
    return undefined;
  };
  const hideSecrets: Visitor = (value, here, name, parent) => {
    const isListed = endsHere(here.redact);
    if (value === null || (!isListed && endsHere(here.keep))) return value;
    const mayBeSecret = isScalar(value) || (typeof value === "object" && !here.keep.length);
    if (isListed || (mayBeSecret && isSecretField(name, value, parent))) {
      // A whole result or state is full of ids that other fields may rightly repeat.
      const isWhole = !parent && name !== "args" && typeof value === "object";
      if (!isWhole) walk(value, here, collect, name);
      return REDACTED;
    }
    if (typeof value !== "string" || containerIn(value)) return undefined;
    return textWithoutSecrets(value, (secret) => secrets.set(secret, name));
  };
  const hideCopies: Visitor = (value, here, name) => {
    // The ledger needs what a template reads, even if it equals a redacted value.
    if (endsHere(here.keep) || endsHere(here.templates)) return value;
    return isScalar(value) && !containerIn(String(value))
      ? withoutCopies(value, name, secrets)
      : undefined;
  };

  const clean = walk(fields, paths, hideSecrets);
  return (secrets.size ? walk(clean, paths, hideCopies) : clean) as JsonObject;
}

/** Copy a value with the visitor's replacements, also inside text that is JSON. */
function walk(value: Json, paths: Paths, visit: Visitor, name = "", parent = "", depth = 0): Json {
  if (depth > MAX_DEPTH) return REDACTED;
  const replacement = visit(value, paths, name, parent);
  if (replacement !== undefined) return replacement;
  if (Array.isArray(value)) {
    // In `["Authorization", "..."]` or `["--password", "..."]`, an item names the next one.
    const labelOf = (index: number, before = value[index - 1]) =>
      typeof before === "string" && (value.length === 2 || before.startsWith("--")) && before;
    return value.map((item, index) => {
      const label = labelOf(index);
      const field = label && /^[\w.-]+$/.test(label) && isSecretField(label, item) ? label : name;
      return walk(item, belowItem(paths, index), visit, field, parent, depth + 1);
    });
  }
  if (isObject(value)) {
    // In a list of headers or of form fields, another member names the `value`.
    const label = value.name ?? value.key ?? value.header ?? value.field ?? value.Name ?? value.Key;
    const owner = isCard(value) ? "card" : name;
    return mapMembers(value, (item, key) => {
      const field = /^value$/i.test(key) && typeof label === "string" ? label : key;
      return walk(item, belowKey(paths, key), visit, field, owner, depth + 1);
    });
  }
  const inner = typeof value === "string" && containerIn(value);
  if (!inner) return value;
  const clean = encode(walk(inner, paths, visit, name, parent, depth + 1));
  return clean.includes(REDACTED) ? clean : value;
}

/** The shorter a secret is, the likelier it turns up by chance, so the more narrowly it matches. */
function withoutCopies(value: Json, name: string, secrets: Map<string, string>): Json {
  let text = String(value);
  const minLength = typeof value === "string" ? 4 : 6;
  if (
    secrets.has(text) &&
    (text.length >= minLength || secrets.get(text)?.toLowerCase() === name.toLowerCase())
  )
    return REDACTED;
  if (typeof value !== "string") return value;
  for (const secret of secrets.keys()) {
    if (secret.length < 6 || REDACTED.includes(secret)) continue;
    const isDistinctive = secret.length >= (/^\p{L}+$/u.test(secret) ? 16 : 8);
    text = text.replaceAll(secret, (_, at: number, whole: string) => {
      const neighbours = whole.charAt(at - 1) + whole.charAt(at + secret.length);
      return isDistinctive || !/[\p{L}\d]/u.test(neighbours) ? REDACTED : secret;
    });
  }
  return text;
}

function isScalar(value: Json): boolean {
  return typeof value !== "object" && typeof value !== "boolean" && value !== "";
}

/** Paths are compared without case, spaces, dashes and underscores. */
function stepsOf(name: string): Path {
  return name
    .toLowerCase()
    .replace(/[\s_-]/g, "")
    .split(".");
}

function parsePath(text: string): Path {
  return stepsOf(text.replace(/^inputs\b/, "args"));
}

function endsHere(paths: Path[]): boolean {
  return paths.some((path) => path.length === 0);
}

function belowKey(paths: Paths, key: string): Paths {
  const steps = stepsOf(key);
  const leadsThrough = (path: Path) => steps.slice(0, path.length).every((s, n) => s === path[n]);
  return mapPaths(paths, (all) => all.filter(leadsThrough).map((path) => path.slice(steps.length)));
}

/** A path through a list covers every item, unless it names one by its number. */
function belowItem(paths: Paths, index: number): Paths {
  return mapPaths(paths, (all) => all.map((path) => path.slice(path[0] === `${index}` ? 1 : 0)));
}

function mapPaths({ redact, keep, templates }: Paths, change: (all: Path[]) => Path[]): Paths {
  return { redact: change(redact), keep: change(keep), templates: change(templates) };
}
