import { deepEqual, equal, match, ok, rejects } from "node:assert/strict";
import { describe, it } from "node:test";
import { Blocked, current, Failed } from "amends";
import { Desk, newToken } from "./support/site.js";

const ran = () => "ran";
const blockOf = (write: Promise<unknown>): Promise<Blocked> =>
  write.then(
    () => Promise.reject(new Error("It was not blocked.")),
    (error) => (error instanceof Blocked ? error : Promise.reject(error)),
  );

describe("the gate", { concurrency: true }, () => {
  it("stops a frozen version's writes, and no read or other version", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    await ledger.action("book", {}, ran);

    await desk.freeze({ prompt_version: "p-412" });

    const blocked = await blockOf(ledger.action("book", {}, ran));
    deepEqual(
      [blocked.reason, blocked.message],
      ["frozen", "book was not run: it is blocked (frozen)."],
    );
    match(blocked.detail, /a private note/);
    await blockOf(ledger.action("book", {}, ran, { class: 0 }));
    equal(await ledger.action("search", {}, ran), "ran");
    equal(await ledger.action("book", {}, ran, { promptVersion: "p-413" }), "ran");
    await ledger.flush();
    deepEqual(await desk.statuses(), ["book committed", "book committed", "search committed"]);
  });

  it("applies a tenant's freeze to an agent whose token supplies the tenant", async () => {
    const desk = new Desk();
    const ledger = desk.ledger({ token: await newToken(desk.tenant), tenantId: undefined });
    await desk.freeze();

    await rejects(ledger.action("book", {}, ran), { reason: "frozen" });
  });

  it("admits no more than a limit, and releases the budget of a failed write", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    await desk.limit(3);
    await rejects(
      ledger.action("book", {}, () => Promise.reject(new Failed())),
      Failed,
    );
    await ledger.action("book", {}, () => ({ error: "declined" }));

    const writes = [1, 2, 3, 4, 5].map((n) => ledger.action("book", n, ran).catch((e) => e.reason));

    deepEqual((await Promise.all(writes)).sort(), [
      "over_limit",
      "over_limit",
      "ran",
      "ran",
      "ran",
    ]);
  });

  it("uses no more budget for a replay that took its key", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    await desk.limit(1);
    const book = ledger.tool("book", () => current().idempotencyKey);
    const turn = (step: number) => ledger.call({ callId: "chat-1", step }, () => book());

    equal(await turn(1), await turn(1));
    await rejects(turn(2), { reason: "over_limit" });
  });

  it("gives a step the same ids whether or not a write was blocked first", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();
    const book = ledger.tool("book", () => current().actionId);
    const step = { callId: "chat-1", step: 1 };
    await desk.freeze();

    const afterBlock = await ledger.call(step, async () => {
      await blockOf(book());
      await desk.freeze({}, false);
      return book();
    });

    equal(await ledger.call(step, () => book()), afterBlock);
  });

  it("runs an approved write once, and only with the approved secret", async () => {
    const desk = new Desk();
    const sign = desk.ledger().tool("sign", (_: { pin: string }) => current().actionId);
    const { reason, actionId, message } = await blockOf(sign({ pin: "1234" }));
    equal(reason, "needs_approval");
    ok(actionId && message.includes(actionId));

    await desk.approve(actionId);

    await rejects(sign({ pin: "9999" }), { reason: "needs_approval" });
    equal(await sign({ pin: "1234" }), actionId);
    await rejects(sign({ pin: "1234" }), { reason: "needs_approval" });
    deepEqual(await desk.statuses(), ["sign committed", "sign held", "sign held"]);
  });

  it("asks nobody to approve arguments that cannot be shown", async () => {
    const desk = new Desk();

    const blocked = await blockOf(desk.ledger().action("deal", { with: ran }, ran, { class: 5 }));

    deepEqual([blocked.reason, blocked.actionId], ["needs_approval", undefined]);
    deepEqual(await desk.actions(), []);
  });

  it("answers a replay from the record, unless the record is incomplete", async () => {
    const ledger = new Desk().ledger();
    let runs = 0;
    const turn = (step: string, result: object) =>
      ledger.call({ callId: "chat-1", step }, () =>
        ledger.action("once", {}, () => ++runs && result),
      );

    await turn("plain", { id: 2n ** 60n });
    await turn("secret", { password: "hunter22" });

    deepEqual(await turn("plain", {}), { id: 2n ** 60n });
    await rejects(turn("secret", {}), { reason: "replayed" });
    equal(runs, 2);
  });

  it("takes a proposal, which an undo withdraws", async () => {
    const desk = new Desk();
    const ledger = desk.ledger();

    const [actionId, [undone]] = await ledger.call("chat-1", async (call) => {
      const id = await ledger.propose("text", { to: "+15550100" });
      return [id, await call.undo({ last: 1, waitMs: 60_000 })] as const;
    });

    deepEqual([undone?.actionId, undone?.undoState, desk.undos], [actionId, "cancelled", []]);
    await rejects(ledger.propose("book", {}), { reason: "cannot_run" });
    await rejects(ledger.propose("text", { to: ran }), /not data/);
  });
});
