import { deepEqual, equal, match, notEqual, ok, rejects, throws } from "node:assert/strict";
import { readdir } from "node:fs/promises";
import { describe, it } from "node:test";
import { AmendsError, current, Failed, Ledger } from "amends";
import { runAgent } from "./support/programs.js";
import { ask, type Data, Desk } from "./support/site.js";

describe("recording", { concurrency: true }, () => {
  it("has a write on record before it runs, and its outcome before it returns", async () => {
    const desk = new Desk();
    const ledger = desk.ledger({ model: "m-1" });
    const book = ledger.tool("book", async (args: { slot: string }) => {
      args.slot = "changed by the tool";
      await current().set({ priorState: { slot: null }, target: ["table/4", "card/9"] });
      return { id: "bk-1", during: await desk.statuses() };
    });

    const result = await ledger.call({ callId: "chat-1", subject: "g-17" }, () =>
      book({ slot: "19:00" }),
    );

    deepEqual(result, { id: "bk-1", during: ["book started"] });
    const [
      { status, args, external_ref, prior_state, call_id, agent_id, prompt_version, ...rest },
    ] = await desk.actions();
    const { model, subject, target } = rest;
    deepEqual([subject, target], ["g-17", ["table/4", "card/9"]]);
    deepEqual(
      [status, args, external_ref, prior_state, call_id, agent_id, prompt_version, model],
      ["committed", { slot: "19:00" }, "bk-1", { slot: null }, "chat-1", "desk", "p-412", "m-1"],
    );
  });

  it("leaves an action if the agent is killed during the write", async () => {
    const desk = new Desk();
    const code = `await ledger.tool("book", () => process.kill(process.pid, "SIGKILL"))();`;

    equal(await runAgent(desk, code), "SIGKILL");
    deepEqual(await desk.statuses(), ["book started"]);
  });

  it("sends buffered reads when the program ends without closing the ledger", async () => {
    const desk = new Desk();

    equal(await runAgent(desk, `await ledger.tool("search", () => [])();`), "ended");
    deepEqual(await desk.statuses(), ["search committed"]);
  });

  it("counts a write as failed only if the tool itself says so", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    const inner = ledger.tool("inner", () => Promise.reject(new Failed("no such slot")));
    const crash = ledger.tool("crash", () => Promise.reject(new TypeError("a private text")));

    await rejects(ledger.tool("outer", () => inner())(), Failed);
    await rejects(crash(), TypeError);

    const actions = await desk.actions();
    deepEqual(await desk.statuses(), ["crash started", "inner failed", "outer started"]);
    match(JSON.stringify(actions), /Failed: no such slot/);
    ok(!JSON.stringify(actions).includes("a private text"));
  });

  it("does not take a returned Error or a failed Response for a success", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();

    await ledger.action("error", {}, () => new Error("card declined"));
    await ledger.action("response", {}, () => new Response(null, { status: 502 }));

    deepEqual(await desk.statuses(), ["error started", "response started"]);
  });

  it("keeps a stated status, and lets unfinished work state it later", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();

    await ledger.action("hold", {}, (action) => action.set({ status: "held" }));
    const job = await ledger.action("job", {}, async (action) => {
      await action.set({ status: "started" });
      return action;
    });
    deepEqual(await desk.statuses(), ["hold held", "job started"]);
    await job.set({ status: "committed" });

    deepEqual(await desk.statuses(), ["hold held", "job committed"]);
  });

  it("records any value, and keeps the digits of a large integer", async () => {
    const desk = new Desk();
    const cycle: Data = {};
    cycle.self = cycle;
    const args = {
      ...JSON.parse('{"__proto__": 1}'),
      id: 2n ** 64n,
      at: new Date(0),
      tags: new Set(["b", "a"]),
      seats: new Map([[1, "Ana"]]),
      client: new (class Client {
        dsn = "a secret";
        query() {}
      })(),
      guest: new (class Guest {
        name = "Ana";
      })(),
      cycle,
      broken: "\ud800",
      missing: undefined,
    };

    await desk.ledger().action("book", args, () => ({ id: "bk-1", pdf: "x".repeat(9_000_000) }));

    const [action] = await desk.actions();
    deepEqual(action.args, {
      ...JSON.parse('{"__proto__": 1}'),
      id: 2n ** 64n,
      at: "1970-01-01T00:00:00.000Z",
      tags: ["a", "b"],
      seats: { 1: "Ana" },
      client: "<Client>",
      guest: { name: "Ana" },
      cycle: { self: "<Object>" },
      broken: "\ud800",
    });
    deepEqual([action.external_ref, action.result.pdf.shortened], ["bk-1", true]);
  });

  it("keeps a write's outcome although one of its fields is rejected", async () => {
    const desk = new Desk();

    await desk.ledger().action("book", {}, async (action) => {
      await action.set({ amount: "a lot", causedBy: "x".repeat(600), typo: 1 } as Data);
      return { id: "bk-1" };
    });

    const [{ status, external_ref }] = await desk.actions();
    deepEqual([status, external_ref], ["committed", "bk-1"]);
    match(desk.warnings.join(), /"typo" is not a field.*sent again without amount/);
    ok((await readdir(`${desk.spool}/rejected`)).length);
  });

  it("repeats ids only in the same step, and counts runs that took their key as one", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    const pay = ledger.tool("pay", (_: { usd: number }) => current().idempotencyKey);
    const careless = ledger.tool("pay", (_: { usd: number }) => current().actionId);
    const turn = (step?: number) => ledger.call({ callId: "chat-1", step }, () => pay({ usd: 1 }));

    equal(await turn(1), await turn(1));
    notEqual(await turn(), await turn());
    for (const _ of [1, 2])
      await ledger.call({ callId: "c", step: 1 }, () => careless({ usd: 10 }));

    const radius = await ask(`/v1/blast-radius?tenant_id=${desk.tenant}`);
    deepEqual([radius.actions, Number(radius.amounts.USD)], [4, 3 + 2 * 10]);
  });

  it("runs a tool with the arguments that it recorded, though the caller reuses them", async () => {
    const pay = new Desk().ledger().tool("pay", (args: { to: { name: string } }) => args.to.name);
    const args = { to: { name: "" } };

    const payments = ["ana", "bob"].map((name) => pay(Object.assign(args.to, { name }) && args));

    deepEqual(await Promise.all(payments), ["ana", "bob"]);
    deepEqual(await Promise.all([args].map(pay)), ["bob"]);
  });

  it("takes an argument named idempotencyKey as the key", async () => {
    const keyOf = new Desk().ledger().tool("book", (_: object) => current().idempotencyKey);

    equal(await keyOf({ idempotencyKey: "order-7" }), "order-7");
  });

  it("keeps calls that run side by side apart", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    const book = ledger.tool("book", (_: string) => {});

    await Promise.all(["a", "b", "c"].map((id) => ledger.call(id, () => book(id))));

    const pairs = (await desk.actions()).map((action) => action.call_id + action.args);
    deepEqual(pairs.sort(), ["aa", "bb", "cc"]);
  });

  it("refuses what it could not record truthfully", async () => {
    const ledger = new Desk().ledger() as Data;

    throws(() => ledger.tool("pay", (order: string, usd: number) => order + usd), /one parameter/);
    throws(() => ledger.tool("pay", function* () {}), /generator/);
    throws(
      () =>
        ledger.tool(
          "pay",
          ledger.tool("pay", () => {}),
        ),
      /count twice/,
    );
    await rejects(
      ledger.call({ tenant: "a" }, () => {}),
      /"tenant" cannot be set/,
    );
    await rejects(
      ledger.tool("pay", (to: string, usd = 1) => to + usd)("ana", 9),
      /first argument/,
    );
    throws(current, AmendsError);
    throws(() => new Ledger({ url: "localhost:8470" }), /AMENDS_URL/);
  });
});
