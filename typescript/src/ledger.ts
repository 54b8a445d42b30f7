import { isDeepStrictEqual } from "node:util";
import { type Connection, connect } from "./delivery/connection.js";
import { AmendsError } from "./errors.js";
import { type ActionOptions, RunningAction } from "./recording/action.js";
import { propose } from "./recording/admission.js";
import { Call, openCall } from "./recording/call.js";
import { Draft } from "./recording/draft.js";
import {
  ACTION_FIELDS,
  type ActionFields,
  AGENT_FIELDS,
  type AgentFields,
  eventFields,
} from "./recording/fields.js";
import { resolveSettings, type SettingsOptions } from "./settings.js";
import { plainCopy } from "./values/copy.js";
import type { JsonObject } from "./values/json.js";

export type LedgerOptions = SettingsOptions &
  Omit<AgentFields, "url" | "subject"> & { tenantId?: string | undefined };

export type CallOptions = AgentFields & {
  /** The default is a new id. */
  callId?: string | undefined;
  tenantId?: string | undefined;
  /** Names this turn. Running the same step again is a replay, with the same ids and keys. */
  step?: string | number | undefined;
  /** If the block throws, request the undo of its writes. */
  undoOnError?: boolean | undefined;
};

// biome-ignore lint/suspicious/noExplicitAny: lets a tool destructure arguments that have no type
type Untyped = any;

const IDS = ["callId", "tenantId"];
const recordedTools = new WeakSet<object>();

/** @internal */
export function refuseIfRecorded(name: string, tool: object): void {
  if (recordedTools.has(tool)) {
    throw new AmendsError(`${name} is recorded already, so each call would count twice.`);
  }
}

/** @internal */
export function markRecorded<Tool extends object>(tool: Tool): Tool {
  recordedTools.add(tool);
  return tool;
}

/**
 * Records an agent's tool calls. One instance serves the whole process.
 *
 * The constructor does not wait for the server, and throws AmendsError for a wrong setting. After
 * that, a fault in recording reaches a tool's caller only as Blocked.
 */
export class Ledger {
  /** @internal */
  readonly connection: Connection;
  readonly #fields: JsonObject;

  constructor(options: LedgerOptions = {}) {
    const { url, token, spool, idSecret, onUnavailable, warn, ...fields } = options;
    const settings = resolveSettings({ url, token, spool, idSecret, onUnavailable, warn });
    this.#fields = { tenant_id: "default", ...eventFields(fields, [...AGENT_FIELDS, "tenantId"]) };
    this.connection = connect(settings);
  }

  /**
   * Wrap a function, so that each call of it is an action. Its one parameter is the action's `args`.
   *
   * A write waits for a durable record before it runs and again before it returns, and throws
   * Blocked if it may not run. A read is buffered.
   */
  tool<Args extends [args?: Untyped] = [args: Untyped], Result = unknown>(
    name: string,
    run: (...args: Args) => Result,
    fields: ActionFields = {},
  ): (...args: Args) => Promise<Awaited<Result>> {
    if (typeof name !== "string" || typeof run !== "function" || run.length > 1) {
      throw new AmendsError(
        "ledger.tool takes a name, and a function that has all its arguments in one parameter.",
      );
    }
    if (run.constructor.name.endsWith("GeneratorFunction")) {
      throw new AmendsError(`${name} is a generator, which returns before it has run.`);
    }
    refuseIfRecorded(name, run);
    eventFields(fields, ACTION_FIELDS);
    return markRecorded(async (...given: Args): Promise<Awaited<Result>> => {
      const [args, ...others]: unknown[] = given;
      if (!others.every(isContext) && !Array.isArray(others[1])) {
        throw new AmendsError(`${name} was not run: only its first argument would be recorded.`);
      }
      // The caller may reuse its object while this waits, and the tool must get what was recorded.
      const copy = plainCopy(args);
      const start = () =>
        run(...(isDeepStrictEqual(args, copy) ? given : (given.with(0, copy) as Args)));
      return await this.action(name, args, start, fields);
    });
  }

  /** Record one tool call, which `run` makes. It waits and throws as a wrapped tool does. */
  async action<Result>(
    tool: string,
    args: unknown,
    run: (action: RunningAction) => Result,
    options: ActionOptions = {},
  ): Promise<Awaited<Result>> {
    return await RunningAction.run(this.#draft(tool, args, options), run);
  }

  /**
   * Have amends run a tool after its `delay` and any approval, and return the action's id.
   *
   * Until the tool runs, an undo withdraws it. A proposal is never spooled. This throws Blocked if
   * the gate refuses it or the server is down, and another AmendsError if `args` have no JSON form
   * or the proposal may have arrived unanswered.
   */
  async propose(tool: string, args: unknown, options: ActionOptions = {}): Promise<string> {
    const draft = this.#draft(tool, args, options);
    await propose(draft);
    return draft.actionId;
  }

  /**
   * Run a block as part of a conversation or agent run. Open the same id again, in any process, to
   * continue the call.
   */
  async call<Result>(
    idOrOptions: string | CallOptions,
    block: (call: Call) => Result,
  ): Promise<Awaited<Result>> {
    const options = typeof idOrOptions === "object" ? idOrOptions : { callId: idOrOptions };
    const { step, undoOnError, ...given } = options;
    const fields = eventFields(given, [...AGENT_FIELDS, ...IDS]);
    const call = new Call(this.connection, this.#fields, fields, step ?? undefined);
    const run = async () => await block(call);
    return await openCall.run(call, () => (undoOnError ? call.runOrUndo(run) : run()));
  }

  /** Send all recorded events. It returns false if some still wait in the spool. */
  flush(): Promise<boolean> {
    return this.connection.outbox.flush();
  }

  /** Flush, and stop retrying. The next user of the spool sends what is left. */
  async close(): Promise<boolean> {
    const isAllSent = await this.flush();
    this.connection.backlog.stopRetrying();
    await this.connection.gate.settled();
    return isAllSent;
  }

  #draft(tool: string, args: unknown, { step, ...fields }: ActionOptions): Draft {
    const given = eventFields(fields, [...ACTION_FIELDS, ...IDS]);
    const layers = { defaults: this.#fields, given };
    return new Draft(this.connection, tool, args, layers, step);
  }
}

/** A framework passes an object after the arguments. `Array.map` passes an index and the array. */
function isContext(argument: unknown): boolean {
  return argument === undefined || typeof argument === "object";
}
