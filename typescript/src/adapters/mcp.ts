/** Records the tools of an `McpServer`, from version 1 or 2 of the MCP SDK. */

import { createHash } from "node:crypto";
import { AmendsError } from "../errors.js";
import { type Ledger, markRecorded, refuseIfRecorded } from "../ledger.js";
import type { RunningAction } from "../recording/action.js";
import { newId } from "../recording/turn.js";
import { containerIn } from "../values/json.js";

/** The key in a request's `_meta` that names its conversation. */
export const CALL_ID = "amends/call_id";

interface Tool {
  handler: object;
  annotations?: { readOnlyHint?: boolean };
}
interface Context {
  sessionId?: string;
  _meta?: Record<string, unknown>;
  requestInfo?: unknown;
  mcpReq?: { _meta?: Record<string, unknown> };
  http?: unknown;
}
interface Result {
  content?: { type: string; text?: string }[];
  structuredContent?: unknown;
  isError?: boolean;
  resultType?: string;
  task?: unknown;
}
type Handler<Input> = (tool: Tool, input: Input, context: Context) => Promise<Result>;

/** These are private, but the public hooks see an exception only as an error result. */
interface Internals {
  _registeredTools?: Record<string, Tool>;
  executeToolHandler?: Handler<unknown>;
  handleAutomaticTaskPolling?: Handler<{ params: { arguments?: unknown } }>;
}

/**
 * Record and gate every tool call that the server receives, including tools added later.
 *
 * A blocked write returns an error result. It throws AmendsError for any other kind of server.
 */
export function recordTools(ledger: Ledger, server: { registerTool: unknown }): void {
  const internals = server as Internals;
  const { _registeredTools: tools, executeToolHandler, handleAutomaticTaskPolling } = internals;
  if (!(tools && executeToolHandler)) {
    throw new AmendsError("recordTools needs an McpServer, from version 1.24 or later of its SDK.");
  }
  refuseIfRecorded("The server", executeToolHandler);
  const connection = newId();

  const recorded = <Input>(handler: Handler<Input>, argsOf: (input: Input) => unknown) =>
    markRecorded<Handler<Input>>(async (tool, input, context) => {
      const name = Object.keys(tools).find((key) => tools[key] === tool) ?? "?";
      refuseIfRecorded(name, tool.handler);
      const run = async (action: RunningAction) => {
        const result = await handler.call(server, tool, input, context);
        const isUnfinished = result?.task || (result?.resultType ?? "complete") !== "complete";
        if (isUnfinished) await action.set({ status: "started" });
        action.result = isUnfinished ? null : valueIn(result);
        return result;
      };
      return ledger.action(name, argsOf(input), run, {
        step: null, // MCP cannot tell a retry from a second decision.
        callId: callIdOf(context, connection),
        class: tool.annotations?.readOnlyHint ? 0 : undefined,
      });
    });

  internals.executeToolHandler = recorded(executeToolHandler, (args) => args);
  if (handleAutomaticTaskPolling) {
    internals.handleAutomaticTaskPolling = recorded(
      handleAutomaticTaskPolling,
      (request) => request.params.arguments,
    );
  }
}

/** Use the id that the client gives, or else its session. Without HTTP there is one client. */
function callIdOf(context: Context, connection: string): string {
  const given = (context.mcpReq ?? context)._meta?.[CALL_ID];
  if (given) return String(given);
  const { sessionId, http, requestInfo } = context;
  // The session id is hashed, because anyone who knows it can use the session.
  if (sessionId) return createHash("sha256").update(sessionId).digest("hex").slice(0, 32);
  return http || requestInfo ? newId() : connection;
}

/** Unwrap the tool's value, so that the catalog's templates can read `{result.id}`. */
function valueIn({ content = [], structuredContent, isError }: Result = {}): unknown {
  const parts = content.map((part) => (part.text ? (containerIn(part.text) ?? part.text) : part));
  const value = structuredContent ?? (parts.length > 1 ? content : parts[0]) ?? null;
  return isError ? { isError, error: structuredContent ? [...parts, value] : value } : value;
}
