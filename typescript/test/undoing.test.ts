import { deepEqual, equal, rejects } from "node:assert/strict";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { AmendsError, type CallOptions, type UndoOptions } from "amends";
import { type Data, Desk, eventually } from "./support/site.js";

const waitMs = 60_000;

/** Each turn has a ledger of its own, as it would in another process. */
function conversation() {
  const desk = new Desk();
  const book = (id: string, ledger = desk.ledger()) =>
    ledger.call("chat-1", () => ledger.action("book", { id }, () => ({ id })));
  const undo = (options: UndoOptions, turn: CallOptions = {}) =>
    desk.ledger().call({ callId: "chat-1", ...turn }, (call) => call.undo({ waitMs, ...options }));
  const undone = () => desk.undos.map(({ action }) => action.external_ref);
  return { desk, book, undo, undone };
}

describe("undoing", { concurrency: true }, () => {
  it("cancels the last write of an earlier turn, and then the one before", async () => {
    const { book, undo, undone } = conversation();
    await book("first");
    await book("second");

    const [status] = await undo({ last: 1 });
    deepEqual(
      [status?.tool, status?.undoState, status?.promise],
      ["book", "reversed", "was reversed"],
    );
    await undo({ last: 1 });

    deepEqual(await undo({ last: 1 }), []);
    deepEqual(undone(), ["second", "first"]);
  });

  it("undoes nothing more when a turn asks twice, or a step is replayed", async () => {
    const { desk, book, undo, undone } = conversation();
    await undo({ last: 1 }, { step: "before any write" });
    for (const id of ["first", "second", "third"]) await book(id);

    await desk.ledger().call("chat-1", async (call) => {
      await call.undo({ last: 1, waitMs });
      await call.undo({ last: 1, waitMs });
    });
    await undo({ last: 1 }, { step: 7 });
    await undo({ last: 1 }, { step: 7 });
    await undo({ last: 1 }, { step: "before any write" });

    deepEqual(undone(), ["third", "second"]);
  });

  it("skips a write that returned an error", async () => {
    const { desk, book, undone } = conversation();
    const ledger = desk.ledger();
    await book("first");

    await ledger.call({ callId: "chat-1", step: 1 }, async (call) => {
      await ledger.action("book", {}, () => ({ error: "declined" }));
      await call.undo({ last: 1, waitMs });
    });

    deepEqual(undone(), ["first"]);
  });

  it("undoes the whole call, newest first, and sums it up", async () => {
    const { desk, book, undo, undone } = conversation();
    await book("first");
    await book("second");
    const summary = () => desk.ledger().call("chat-1", (call) => call.summary());
    equal((await summary()).undoable.length, 2);

    const statuses = await undo({});

    deepEqual(
      statuses.map((status) => status.undoState),
      ["reversed", "reversed"],
    );
    deepEqual([undone(), (await summary()).undone.length], [["second", "first"], 2]);
  });

  it("never takes a missing or misspelt choice for the whole call", async () => {
    const { desk, book } = conversation();
    await book("first");

    await desk.ledger().call("chat-1", async (call) => {
      const wrong = [["id"], "id", null, { last: undefined }, { last: 0 }, { ids: [] }];
      for (const options of [...wrong, { actionIds: undefined }, { actionIds: [""] }]) {
        await rejects(call.undo(options as Data), AmendsError);
      }
      deepEqual(await call.undo({ actionIds: [] }), []);
    });

    equal((await desk.actions())[0].undo_state, "none");
  });

  it("undoes a failed block's own writes, including one that comes after the error", async () => {
    const { desk, book, undone } = conversation();
    const ledger = desk.ledger();
    await book("earlier turn");

    const block = ledger.call({ callId: "chat-1", undoOnError: true }, async () => {
      await book("early", ledger);
      await Promise.all([
        sleep(50).then(() => book("late", ledger)),
        Promise.reject(new RangeError()),
      ]);
    });

    await rejects(block, RangeError);
    await eventually(() => undone().length === 2);
    deepEqual(undone().sort(), ["early", "late"]);
    equal((await desk.actions())[0].undo_state, "none");
  });
});
