/** Records the function tools of the OpenAI Agents SDK. */

import { getCurrentTrace, tool } from "@openai/agents";
import { Blocked } from "../errors.js";
import { type Ledger, markRecorded, refuseIfRecorded } from "../ledger.js";

interface Details {
  toolCall?: { id?: string; callId: string; namespace?: string };
}
interface Options {
  name?: string;
  execute(input: unknown, context: unknown, details?: Details): unknown;
  errorFunction?: unknown;
  outputSchema?: unknown;
}

// The Responses API's item ids. Other providers count from 0 in each run, or send a constant.
const UNIQUE_ITEM_ID = /^fc_[0-9a-f]{32,}$/;

/**
 * Return a replacement for the SDK's `tool`, whose tools are recorded and gated.
 *
 * A finished tool cannot be wrapped instead, because it turns an exception into an ordinary result.
 */
export function recordingTool(ledger: Ledger): typeof tool {
  return ((options: Options) => {
    const name = options.name || options.execute.name;
    refuseIfRecorded(name, options.execute);
    const hasDefaultErrors = options.errorFunction === undefined && !options.outputSchema;

    const execute: Options["execute"] = async (input, context, details) => {
      const { id = "", callId, namespace } = details?.toolCall ?? {};
      const trace = getCurrentTrace();
      const origin = {
        step: UNIQUE_ITEM_ID.test(id) ? `${id} ${callId}` : null,
        callId: trace?.groupId ?? (trace?.traceId === "no-op" ? undefined : trace?.traceId),
      };
      let hasBegun = false;
      const run = () => {
        hasBegun = true;
        return options.execute(input, context, details);
      };
      try {
        const qualified = namespace ? `${namespace}.${built.name}` : built.name;
        return await ledger.action(qualified, input, run, origin);
      } catch (error) {
        // The SDK's own text would only tell the model to try again.
        if (error instanceof Blocked && !hasBegun && hasDefaultErrors) return error.message;
        throw error;
      }
    };
    const built = tool({ ...options, name, execute: markRecorded(execute) } as never);
    return built;
  }) as typeof tool;
}
