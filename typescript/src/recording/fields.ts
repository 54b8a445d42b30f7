/** The fields that an agent's code may give to an action. The events reference explains each. */

import { AmendsError } from "../errors.js";
import type { JsonObject } from "../values/json.js";
import { snapshot } from "../values/snapshot.js";

export type Status = "started" | "held" | "lapsed" | "failed" | "committed";

/** Every member may be left out, or be undefined. */
export type Optional<Members> = { [Name in keyof Members]?: Members[Name] | undefined };

export type AgentFields = Optional<{
  agentId: string;
  promptVersion: string;
  model: string;
  toolVersion: string;
  url: string;
  /** The customer. */
  subject: string;
}>;

export type ActionFields = AgentFields &
  Optional<{
    /** The catalog's class counts instead, if it is higher. */
    class: 0 | 1 | 2 | 3 | 4 | 5;
    reversibility: "reversible" | "compensable" | "delayed" | "irreversible";
    idempotencyKey: string;
    externalRef: string;
    target: string | string[];
    priorState: unknown;
    newState: unknown;
    inverse: { op?: string; params?: Record<string, unknown> };
    windowUntil: Date | string;
    observedBy: string | string[];
    causedBy: string | string[];
    supersedes: string;
    undoes: string;
    pivot: boolean;
    /** In major units. Give it as text, so that no digit is lost. */
    amount: string | number;
    currency: string;
    callerConfirmed: boolean;
  }>;

export const AGENT_FIELDS = ["agentId", "promptVersion", "model", "toolVersion", "url", "subject"];
// biome-ignore format: a list of names
export const ACTION_FIELDS = [
  ...AGENT_FIELDS, "class", "reversibility", "idempotencyKey", "externalRef", "target",
  "priorState", "newState", "inverse", "windowUntil", "observedBy", "causedBy", "supersedes",
  "undoes", "pivot", "amount", "currency", "callerConfirmed",
];

/** Convert fields to an event's. Empty ones are dropped, so that they override no default. */
export function eventFields(given: object, known: string[]): JsonObject {
  refuseUnknown(given, known);
  return Object.fromEntries(
    Object.entries(given)
      .filter(([, value]) => (value ?? "") !== "")
      .map(([name, value]) => [
        name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
        snapshot(value).value,
      ]),
  );
}

/** A misspelt option must not be ignored, since it may be a tenant or the choice of an undo. */
export function refuseUnknown(given: object, known: string[]): void {
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw new AmendsError(`${JSON.stringify(unknown)} cannot be set here.`);
}

/** Make a name storable, because a model may invent any name and it must be recorded. */
export function storable(text: string, maxLength: number): string {
  return text.slice(0, maxLength).toWellFormed();
}
