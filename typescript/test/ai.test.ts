import { deepEqual, equal, match, notEqual, throws } from "node:assert/strict";
import { describe, it } from "node:test";
import { generateText, stepCountIs, type ToolSet, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { current, Failed } from "amends";
import { recordTools } from "amends/ai";
import { z } from "zod";
import { type Data, Desk, eventually } from "./support/site.js";

const inputSchema = z.object({ slot: z.string() });

/** Have a scripted model call each tool. Return what it was told of each. */
async function callAll(tools: ToolSet, idOf = (index: number) => `call_${index}`) {
  const calls = Object.keys(tools).map((toolName, index) => {
    return { type: "tool-call", toolCallId: idOf(index), toolName, input: '{"slot": "19:00"}' };
  });
  const answer = (content: unknown[], unified: string): Data => {
    const usage = { inputTokens: {}, outputTokens: {} };
    return { content, finishReason: { unified }, usage, warnings: [] };
  };
  const script = [answer(calls, "tool-calls"), answer([{ type: "text", text: "Done." }], "stop")];
  const model = new MockLanguageModelV3({ doGenerate: async () => script.shift() });
  await generateText({ model, tools, prompt: "Book it.", stopWhen: stepCountIs(2) });
  const told: Data = model.doGenerateCalls[1]?.prompt.at(-1)?.content;
  return Object.fromEntries(told.map((part: Data) => [part.toolName, part.output.value]));
}

async function* progress() {
  yield { step: "searching" };
  yield { id: current().actionId && "bk-1" };
}

describe("the Vercel AI SDK", { concurrency: true }, () => {
  it("records each tool's outcome, and changes nothing that the model is told", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    const tools = recordTools(ledger, {
      book: tool({ inputSchema, execute: async ({ slot }) => ({ id: `bk-${slot}` }) }),
      full: tool({ inputSchema, execute: (): Data => Promise.reject(new Failed("full")) }),
      crash: tool({ inputSchema, execute: (): Data => Promise.reject(new Error("lost")) }),
      stream: tool({ inputSchema, execute: progress }),
      relay: tool({ inputSchema, execute: () => progress() }),
    });

    const told = await ledger.call("chat-1", () => callAll(tools));

    const done = { id: "bk-1" };
    deepEqual(told, {
      book: { id: "bk-19:00" },
      full: "full",
      crash: "lost",
      stream: done,
      relay: done,
    });
    deepEqual(
      (await desk.actions())
        .map((a) => [a.tool, a.status, a.result, a.call_id, a.args.slot])
        .sort(),
      [
        ["book", "committed", { id: "bk-19:00" }, "chat-1", "19:00"],
        ["crash", "started", null, "chat-1", "19:00"],
        ["full", "failed", null, "chat-1", "19:00"],
        ["relay", "committed", done, "chat-1", "19:00"],
        ["stream", "committed", done, "chat-1", "19:00"],
      ],
    );
  });

  it("passes on a generator's preliminary values", async () => {
    const { stream } = recordTools(new Desk().ledger(), { stream: { execute: progress } });
    const values = [];

    for await (const value of stream.execute()) values.push(value);

    deepEqual(values, [{ step: "searching" }, { id: "bk-1" }]);
  });

  it("lets a generator finish, although its reader leaves", async () => {
    const desk = new Desk();
    const { stream } = recordTools(desk.ledger(), { stream: { execute: progress } });

    await stream.execute()[Symbol.asyncIterator]().return();

    await eventually(async () => (await desk.statuses()).includes("stream committed"));
  });

  it("tells the model why a write was blocked, and not who froze it", async () => {
    const desk = new Desk();
    const tools = recordTools(desk.ledger(), {
      book: tool({ inputSchema, execute: () => "ran" }),
      stream: tool({ inputSchema, execute: progress }),
    });
    await desk.freeze();

    deepEqual(await callAll(tools), {
      book: "book was not run: it is blocked (frozen).",
      stream: "stream was not run: it is blocked (frozen).",
    });
  });

  it("takes a repeated tool call for a replay only if its id is unique", async () => {
    const ledger = new Desk().ledger();
    const tools = recordTools(ledger, {
      createEc2Instance: tool({ inputSchema, execute: () => current().idempotencyKey }),
    });
    const keyOf = async (id: string) =>
      (await ledger.call({ callId: "chat-1", step: 1 }, () => callAll(tools, () => id)))
        .createEc2Instance;

    equal(await keyOf("call_Zq81kLm0PbX4tYw7"), await keyOf("call_Zq81kLm0PbX4tYw7"));
    for (const counter of ["call_0", "functions.createEc2Instance:0"]) {
      notEqual(await keyOf(counter), await keyOf(counter));
    }
  });

  it("names a tool that it cannot record, and refuses to record one twice", () => {
    const desk = new Desk();
    const ledger = desk.ledger();

    const tools = recordTools(ledger, { ask: { inputSchema }, book: { execute: () => {} } });

    match(desk.warnings.join(), /ask is not recorded or gated/);
    throws(() => recordTools(ledger, tools), /count twice/);
  });
});
