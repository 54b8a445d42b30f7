/** The server's answer to `GET /v1/gate`: what an agent needs to judge a write by itself. */

import type { JsonObject } from "../values/json.js";

/** A tool's entry in the catalog. */
interface ToolRules {
  class: number;
  redact?: string[];
}

type Filter = Record<"agent_id" | "tool" | "prompt_version" | "tenant_id", string | null>;

export interface GateAnswer {
  freezes: { what: string; match: Filter; at: string; by: string; note: string | null }[];
  limited: Filter[];
  /** Whether each tool must always ask the gate. `other_tools` says so for all that are not here. */
  tools: Record<string, boolean>;
  other_tools: boolean;
  catalog: string | null;
  ledger_id: string | null;
  default_tenant: string;
}

const NOTHING_KNOWN: GateAnswer = {
  freezes: [],
  limited: [],
  tools: {},
  other_tools: false,
  catalog: null,
  ledger_id: null,
  default_tenant: "default",
};

/** Its methods take an action's report. */
export class GateSummary {
  readonly #tools: Map<string, ToolRules>;

  constructor(readonly answer = NOTHING_KNOWN) {
    this.#tools = new Map(Object.entries(JSON.parse(answer.catalog ?? "{}").tools ?? {}));
  }

  /** Identifies the ledger and the default tenant that receive this agent's events. */
  get destinationId(): string | null {
    const { ledger_id, default_tenant } = this.answer;
    return ledger_id && default_tenant !== "default" ? `${ledger_id} ${default_tenant}` : ledger_id;
  }

  rulesOf(action: JsonObject): ToolRules | undefined {
    return this.#tools.get(String(action.tool));
  }

  /** Return the higher of the stated class and the catalog's, or undefined if there is neither. */
  classOf(action: JsonObject): number | undefined {
    const known = [action.class, this.rulesOf(action)?.class].filter((n) => n !== undefined);
    return known.length ? Math.max(...known.map(Number)) : undefined;
  }

  /** Say who froze the write and why, if anyone did. */
  whyFrozen(action: JsonObject): string | undefined {
    const freeze = this.answer.freezes.find(
      ({ what, match }) => what === "writes" && this.#covers(match, action),
    );
    return (
      freeze && `${freeze.by} froze it at ${freeze.at}${freeze.note ? `: ${freeze.note}` : ""}`
    );
  }

  /** Return whether a limit, an approval or a recorded replay may apply to the write. */
  mustAsk(action: JsonObject): boolean {
    const { limited, tools, other_tools } = this.answer;
    if (this.classOf(action) === 5 || limited.some((match) => this.#covers(match, action))) {
      return true;
    }
    // The catalog's answer for a read does not hold if the agent states a higher class.
    return this.rulesOf(action)?.class ? tools[String(action.tool)] === true : other_tools;
  }

  /** Spaces around a write's agent, tool or version are ignored. The tenant must match exactly. */
  #covers(match: Filter, action: JsonObject): boolean {
    const tenant = action.tenant_id === "default" ? this.answer.default_tenant : action.tenant_id;
    const hasValue = (name: keyof Filter, value = String(action[name] ?? "")) =>
      match[name] === null || match[name] === value || match[name] === value.trim();
    const isTenant = match.tenant_id === null || match.tenant_id === tenant;
    return isTenant && hasValue("agent_id") && hasValue("tool") && hasValue("prompt_version");
  }
}
