import { deepEqual, equal, match, ok, rejects } from "node:assert/strict";
import { cp, readdir, readFile, stat, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { AmendsError, Blocked, type Ledger, type LedgerOptions } from "amends";
import { Network } from "./support/network.js";
import { runAgent } from "./support/programs.js";
import { Desk, eventually, newToken, token } from "./support/site.js";

const outcomeOf = (ledger: Ledger, tool: string) =>
  ledger.action(tool, {}, () => "ran").catch((error) => error.reason ?? error);

async function files(desk: Desk, ending: string): Promise<string[]> {
  const names = (await readdir(desk.spool)).filter((name) => name.endsWith(ending));
  return names.map((name) => join(desk.spool, name));
}

/** Return an agent that has read the freezes, and has recorded one read. */
async function connected(options: LedgerOptions = {}, desk = new Desk()) {
  const network = await new Network().up();
  const open = (more: LedgerOptions = {}) => desk.ledger({ url: network.url, ...options, ...more });
  const ledger = open();
  await ledger.action("search", {}, () => {}, { class: 0 });
  await ledger.close();
  return { desk, network, ledger, open };
}

describe("an outage", { concurrency: true }, () => {
  it("loses nothing, and the spool is sent by itself afterwards", async () => {
    const { desk, network, ledger } = await connected();
    await network.down();

    deepEqual([await outcomeOf(ledger, "book"), await outcomeOf(ledger, "pay")], ["ran", "ran"]);
    equal(await ledger.flush(), false);
    await network.up();

    await eventually(async () => !(await files(desk, ".jsonl")).length);
    deepEqual(await desk.statuses(), ["book committed", "pay committed", "search committed"]);
  });

  it("leaves a killed agent's write for the next process, even one with a new token", async () => {
    const { desk, network, open } = await connected();
    await network.down();
    const code = `await ledger.tool("book", () => process.kill(process.pid, "SIGKILL"))();`;

    equal(await runAgent(desk, code, { AMENDS_URL: network.url }), "SIGKILL");
    await network.up();

    equal(await open({ token: await newToken() }).close(), true);
    deepEqual(await desk.statuses(), ["book started", "search committed"]);
  });

  it("blocks high-risk writes once the known freezes are a minute old", async () => {
    const { desk, network, open } = await connected();
    await network.down();
    const outcomes = async (options: LedgerOptions) => {
      const ledger = open(options);
      const tools = ["search", "book", "pay", "unlisted", "sign"];
      const all = await Promise.all(tools.map((tool) => outcomeOf(ledger, tool)));
      await ledger.close();
      return all.map((outcome) => (outcome === "unavailable" ? "-" : outcome)).join(" ");
    };
    equal(await outcomes({}), "ran ran ran ran -");

    const [saved = ""] = await files(desk, ".gate");
    await utimes(saved, new Date(), new Date(Date.now() - 61_000));

    equal(await outcomes({}), "ran ran - - -");
    equal(await outcomes({ onUnavailable: "spool" }), "ran ran ran ran -");
    equal(await outcomes({ onUnavailable: "block" }), "ran - - - -");
  });

  it("does not lift a freeze, even for a process that starts during it", async () => {
    const desk = new Desk();
    await desk.freeze();
    const { network, open } = await connected({ onUnavailable: "spool" }, desk);
    await network.down();

    equal(await outcomeOf(open(), "book"), "frozen");
  });

  it("does not lift the refusal of a token", async () => {
    const { network, ledger, open } = await connected({ token: "wrong", onUnavailable: "spool" });
    equal(await outcomeOf(ledger, "book"), "unavailable");

    await network.down();

    equal(await outcomeOf(open(), "book"), "unavailable");
  });

  it("gives up on a server that hangs, and then spools", async () => {
    const { desk, network, ledger } = await connected();
    network.hangs = true;

    deepEqual([await outcomeOf(ledger, "book"), await outcomeOf(ledger, "book")], ["ran", "ran"]);

    match(desk.warnings.join(), /timed out/);
    network.hangs = false;
    equal(await ledger.close(), true);
    deepEqual(await desk.statuses(), ["book committed", "book committed", "search committed"]);
  });

  it("reports that a write or a proposal never ran, if its first report was not answered", async () => {
    const { desk, network, ledger } = await connected({ onUnavailable: "block" });
    network.losesAnswers = true;

    equal(await outcomeOf(ledger, "book"), "unavailable");
    await rejects(ledger.propose("text", {}), (error) => {
      return error instanceof AmendsError && !(error instanceof Blocked);
    });

    network.losesAnswers = false;
    await ledger.close();
    deepEqual(await desk.statuses(), ["book failed", "search committed", "text failed"]);
  });

  it("writes no secret to disk, and no action disagrees with its first report", async () => {
    const { desk, network, ledger } = await connected();
    const body = JSON.stringify({ user: "ana", password: "hunter22" });
    const args = { pin: "731942", body, note: "Bearer eyJhbGciOi.x1" };

    const verify = ledger.tool("verify", async (_: object) => {
      await network.down();
      return { id: "v-1", echo: "731942 and hunter22", ssn: "078-05-1120" };
    });
    const book = ledger.tool("book", async (_: object) => ({
      id: `for ${(await verify(args)).id}`,
    }));
    await ledger.call("chat-1", () => book({ ...args, pin: undefined }));
    await ledger.action("scan", {}, () => "Error: passport X1234567 is unreadable");

    for (const file of await files(desk, "")) {
      equal((await readFile(file, "utf8")).match(/731942|hunter22|eyJh|078-05|X1234567/), null);
      equal((await stat(file)).mode & 0o077, 0);
    }
    await network.up();
    await ledger.close();
    const statuses = ["book committed", "scan failed", "search committed", "verify committed"];
    deepEqual(await desk.statuses(), statuses);
    equal(JSON.stringify(await desk.actions()).match(/731942|hunter22|eyJh|078-05/), null);
    const { undoable } = await ledger.call("chat-1", (call) => call.summary());
    deepEqual(
      undoable.map((write) => write.tool),
      ["book"],
    );
  });

  it("still records an encrypted event if its key has changed, and keeps the rest", async () => {
    const sendWithNewToken = async (options: LedgerOptions) => {
      const { desk, network, ledger, open } = await connected(options);
      await network.down();
      await ledger.action("book", { password: "hunter22" }, () => ({ id: "bk-1" }));
      await ledger.close();
      await network.up();
      await open({ token: await newToken() }).close();
      return desk;
    };
    const outcome = async (desk: Desk) => {
      const [, { status, external_ref }] = await desk.actions();
      return [status, external_ref, /another token/.test(desk.warnings.join())];
    };

    const keyed = await sendWithNewToken({ idSecret: "outlasts the token" });
    deepEqual(await outcome(keyed), ["committed", "bk-1", false]);
    const desk = await sendWithNewToken({});
    deepEqual(await outcome(desk), ["started", null, true]);

    await cp(join(desk.spool, "rejected"), desk.spool, { recursive: true });
    await desk.ledger({ token: await newToken(), idSecret: token }).close();
    deepEqual(await outcome(desk), ["committed", "bk-1", true]);
  });

  it("blocks a step's write whose id would depend on a catalog that was never read", async () => {
    const { url } = await (await new Network().up()).down();
    const outcome = (step?: number, idSecret?: string) => {
      const ledger = new Desk().ledger({ url, idSecret });
      const write = ledger.action("book", {}, () => "ran", { class: 2, callId: "chat-1", step });
      return write.catch((error) => error.reason).finally(() => ledger.close());
    };

    const outcomes = [await outcome(1), await outcome(1, "a key"), await outcome()];

    deepEqual(outcomes, ["unavailable", "ran", "ran"]);
  });

  it("is followed by one more try when the program ends", async () => {
    const { desk, network } = await connected();
    network.losesAnswers = true;
    const code = `await ledger.tool("book", () => fetch("${network.url}/mend"))();`;

    equal(await runAgent(desk, code, { AMENDS_URL: network.url }), "ended");

    deepEqual(await desk.statuses(), ["book committed", "search committed"]);
  });

  it("blocks writes while the spool cannot be written, and keeps an outcome in memory", async () => {
    const desk = new Desk();
    await writeFile(desk.spool, "This file is in the way.");
    const { network, ledger } = await connected({}, desk);

    await ledger.action("book", {}, () => network.down().then(() => {}));
    equal(await outcomeOf(ledger, "book"), "unavailable");

    await network.up();
    equal(await ledger.close(), true);
    deepEqual(await desk.statuses(), ["book committed", "search committed"]);
  });

  it("never sends one tenant's spool with another tenant's token", async () => {
    const [desk, other] = [new Desk(), new Desk()];
    const own = { token: await newToken(desk.tenant), tenantId: undefined };
    const { network, ledger, open } = await connected(own, desk);
    await network.down();
    await outcomeOf(ledger, "book");
    await ledger.close();
    await network.up();

    await open({ token: await newToken(other.tenant) }).close();
    deepEqual(await other.actions(), []);
    await open().close();

    deepEqual(await desk.statuses(), ["book committed", "search committed"]);
  });

  it("cancels the turn's own last write, and refuses to guess at an earlier turn's", async () => {
    const { desk, network, ledger } = await connected();
    const book = ledger.tool("book", (id: string) => ({ id }));
    await ledger.call("chat-1", () => book("earlier"));
    await network.down();

    await ledger.call("chat-1", async (call) => {
      await rejects(call.undo({ last: 1 }), /cannot be looked up/);
      await book("own");
      const [status] = await call.undo({ last: 1 });
      deepEqual([status?.tool, status?.undoState], ["book", "requested"]);
    });

    await network.up();
    await eventually(() => desk.undos.length);
    await sleep(300);
    deepEqual(
      desk.undos.map(({ action }) => action.external_ref),
      ["own"],
    );
  });

  it("splits a batch that a proxy finds too large", async () => {
    const { desk, network, ledger } = await connected();
    network.maxBytes = 2000;

    await Promise.all(Array.from({ length: 20 }, () => outcomeOf(ledger, "search")));

    ok(await ledger.close());
    equal((await desk.actions()).length, 21);
  });
});
