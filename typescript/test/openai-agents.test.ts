import { deepEqual, equal, notEqual, rejects } from "node:assert/strict";
import { describe, it } from "node:test";
import { Agent, type FunctionTool, Runner, setTraceProcessors } from "@openai/agents";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";
import { current, Failed } from "amends";
import { recordingTool } from "amends/openai-agents";
import { z } from "zod";
import { type Data, Desk } from "./support/site.js";

setTraceProcessors([]); // Traces stay in the process.
const about = { description: "", parameters: z.object({ slot: z.string() }) };

/** Have a scripted model call each tool. Return what it was told of each. */
async function callAll(tools: FunctionTool<Data, Data, Data>[], id?: string) {
  const calls = tools.map(({ name }) =>
    functionCall(name, { slot: "19:00" }, { callId: name, id }),
  );
  const model = new ScriptedModel([calls, [assistantMessage("Done.")]]);
  await new Runner({ groupId: "chat-1" }).run(
    new Agent({ name: "Desk", model, tools }),
    "Book it.",
  );
  const input = model.lastCall?.request.input as Data[];
  const results = input.filter((item) => item.type === "function_call_result");
  return Object.fromEntries(results.map((item) => [item.name, item.output.text]));
}

describe("OpenAI Agents", { concurrency: true }, () => {
  it("sees the exceptions that the framework turns into results", async () => {
    const desk = new Desk();
    const tool = recordingTool(desk.ledger());

    const told = await callAll([
      tool({ name: "book", ...about, execute: async ({ slot }) => `{"id": "bk-${slot}"}` }),
      tool({ name: "is-full", ...about, execute: () => Promise.reject(new Failed("full")) }),
      tool({ name: "crash", ...about, execute: () => Promise.reject(new Error("lost")) }),
    ]);

    equal(told.book, '{"id": "bk-19:00"}');
    deepEqual(
      (await desk.actions()).map((a) => [a.tool, a.status, a.external_ref, a.call_id]).sort(),
      [
        ["book", "committed", "bk-19:00", "chat-1"],
        ["crash", "started", null, "chat-1"],
        ["is_full", "failed", null, "chat-1"],
      ],
    );
  });

  it("tells the model why a write was blocked, unless the tool handles its own errors", async () => {
    const desk = new Desk();
    const tool = recordingTool(desk.ledger());
    const execute = () => "ran";
    await desk.freeze();

    const told = await callAll([
      tool({ name: "book", ...about, execute }),
      tool({ name: "pay", ...about, execute, errorFunction: (_, error: Data) => error.reason }),
    ]);

    deepEqual(told, { book: "book was not run: it is blocked (frozen).", pay: "frozen" });
    await rejects(
      callAll([tool({ name: "book", ...about, execute, errorFunction: null })]),
      /frozen/,
    );
  });

  it("takes a repeated tool call for a replay only if its item's id is unique", async () => {
    const tool = recordingTool(new Desk().ledger());
    const book = tool({ name: "book", ...about, execute: () => current().idempotencyKey });
    const keyOf = async (id: string) => (await callAll([book], id)).book;
    const unique = `fc_${"0123abcd".repeat(4)}`;

    equal(await keyOf(unique), await keyOf(unique));
    notEqual(await keyOf("FAKE_ID"), await keyOf("FAKE_ID"));
  });
});
