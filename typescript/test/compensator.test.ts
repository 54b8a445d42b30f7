import { deepEqual, equal, ok, throws } from "node:assert/strict";
import { createHmac } from "node:crypto";
import { describe, it, mock } from "node:test";
import { Accepted, Busy, compensator, Failed, inspector, Superseded } from "amends/compensator";
import { type Data, Desk, eventually, listen, SECRET, urlOf } from "./support/site.js";

async function undoOne(desk: Desk, tool = "book", waitMs = 60_000) {
  const ledger = desk.ledger();
  return ledger.call({}, async (call) => {
    await ledger.action(tool, { order: 2n ** 63n + 1n }, () => ({ id: "bk-1" }));
    return (await call.undo({ last: 1, waitMs }))[0];
  });
}

function post(url: string, body: string, { signed = body, secret = SECRET, age = 0 } = {}) {
  const time = `${Math.floor(Date.now() / 1000) - age}`;
  const hmac = createHmac("sha256", Buffer.from(secret.slice("whsec_".length), "base64"));
  const signature = `v1,other v1,${hmac.update(`k.${time}.${signed}`).digest("base64")}`;
  const headers = { "webhook-id": "k", "webhook-timestamp": time, "webhook-signature": signature };
  return fetch(url, { method: "POST", body, headers }).then((answer) => answer.status);
}

describe("a compensator", { concurrency: true }, () => {
  mock.method(console, "error", () => {});
  const cases: [string, () => unknown, string][] = [
    ["returns an outcome", () => ({ ref: "re-1" }), "reversed"],
    ["throws Failed", () => Promise.reject(new Failed("declined")), "failed"],
    ["throws Superseded", () => Promise.reject(new Superseded(["slot"])), "review"],
    ["throws another error", () => Promise.reject(new Error("who knows")), "unknown"],
    ["returns its provider's object", () => ({ id: "re-1", amount: 4000 }), "unknown"],
    ["returns false", () => false, "unknown"],
  ];
  for (const [what, onUndo, state] of cases) {
    it(`that ${what} leaves the undo ${state}`, async () => {
      const desk = Object.assign(new Desk(), { onUndo });

      equal((await undoOne(desk))?.undoState, state);
    });
  }

  it("gets every digit of the action, and the same key after it was busy", async () => {
    const desk = new Desk();
    desk.onUndo = () => (desk.undos.length === 1 ? Promise.reject(new Busy(1)) : undefined);

    equal((await undoOne(desk))?.undoState, "reversed");

    const [first, second] = desk.undos;
    deepEqual([first?.verb, first?.action.args], ["reverse", { order: 2n ** 63n + 1n }]);
    ok(first?.key && first.key === second?.key);
  });

  it("that only accepts leaves the undo running, until inspect confirms it", async () => {
    const desk = Object.assign(new Desk(), { onUndo: () => new Accepted({ ref: "re-1" }) });
    const state = async () => (await desk.actions())[0];

    await undoOne(desk, "ship", 0);
    await eventually(() => desk.undos.length && desk.inspections > 1);
    equal((await state()).undo_state, "running");
    desk.inspection = { undone: true };

    await eventually(async () => (await state()).undo_state === "reversed");
  });

  it("is called only for a recent request with the right signature", async () => {
    const undo = mock.fn(async () => {});
    const url = urlOf(await listen(compensator(undo, { secret: SECRET })));
    const body = '{"verb": "reverse"}';

    equal(await post(url, body, { signed: '{"verb": "cancel"}' }), 401);
    equal(await post(url, body, { secret: "whsec_b3RoZXI=" }), 401);
    equal(await post(url, body, { age: 400 }), 401);
    equal((await fetch(url, { method: "POST", body })).status, 401);
    equal(undo.mock.callCount(), 0);
    equal(await post(url, body), 200);
    throws(() => compensator(undo, { secret: "" }), /AMENDS_WEBHOOK_SECRET/);
  });

  it("is not mistaken for an inspector, nor an inspector for a compensator", async () => {
    const handle = mock.fn(async (): Promise<Data> => ({}));
    const undoUrl = urlOf(await listen(compensator(handle, { secret: SECRET })));
    const inspectUrl = urlOf(await listen(inspector(handle, { secret: SECRET })));

    equal(await post(undoUrl, '{"action": {}}'), 400);
    equal(await post(inspectUrl, '{"verb": "reverse", "action": {}}'), 400);
    equal(handle.mock.callCount(), 0);
  });
});
