/** Records the tools of the Vercel AI SDK. */

import { type Ledger, markRecorded, refuseIfRecorded } from "../ledger.js";

interface Context {
  toolCallId?: string;
  messages?: unknown[];
}
type Execute = (input: unknown, context?: Context) => unknown;

// Some providers count from 0 in each answer, as in `call_0` or `functions.book:0`. So an id counts
// as unique only if it has a long word with a digit before a letter, or a UUID.
const RANDOM = /(?=[a-z\d]{16})[a-z]*\d+[a-z]|[\da-f]{8}(-[\da-f]{4}){3}/i;

/**
 * Return a copy of the tools in which each is recorded and gated.
 *
 * A blocked write becomes the tool's error, which tells the model the reason.
 */
export function recordTools<Tools extends Record<string, object>>(
  ledger: Ledger,
  tools: Tools,
): Tools {
  const copies = Object.entries(tools).map(([name, tool]) => {
    if (!("execute" in tool && typeof tool.execute === "function")) {
      ledger.connection.settings.warn(`${name} is not recorded or gated: it has no execute.`);
      return [name, tool];
    }
    refuseIfRecorded(name, tool.execute);
    const streams = tool.execute.constructor.name === "AsyncGeneratorFunction";
    const execute = (streams ? streamed : awaited)(ledger, name, tool.execute.bind(tool));
    return [name, { ...tool, execute: markRecorded(execute) }];
  });
  return Object.fromEntries(copies);
}

/** `execute` may return an async iterable, whose last value is the result. */
function awaited(ledger: Ledger, name: string, execute: Execute, emit?: (value: unknown) => void) {
  return (input: unknown, context?: Context) => {
    const run = async () => {
      const output = execute(input, context);
      // The AI SDK tests the same way, so a promise that is also iterable counts as iterable.
      if (!(Symbol.asyncIterator in Object(output))) return output;
      let last: unknown;
      for await (last of output as AsyncIterable<unknown>) emit?.(last);
      return last;
    };
    return ledger.action(name, input, run, { step: stepOf(name, context) });
  };
}

/** Pass on a generator's preliminary values. If the reader leaves, the tool still runs to its end. */
function streamed(ledger: Ledger, name: string, execute: Execute): Execute {
  return (input, context) => {
    let isRead = true;
    let hasRun = false;
    return new ReadableStream({
      async start(stream) {
        const emit = (value: unknown) => {
          hasRun = true;
          if (isRead) stream.enqueue(value);
        };
        const result = await awaited(ledger, name, execute, emit)(input, context);
        if (!hasRun) emit(result); // It is a replay's recorded result.
        if (isRead) stream.close();
      },
      cancel() {
        isRead = false;
      },
    });
  };
}

/** Unless two runs surely come from one decision, each is new, or an effect could be hidden. */
function stepOf(name: string, { toolCallId = "", messages = [] }: Context = {}): string | null {
  return RANDOM.test(toolCallId.replaceAll(name, " ")) ? `${toolCallId} ${messages.length}` : null;
}
