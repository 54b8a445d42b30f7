import { deepEqual, equal, throws } from "node:assert/strict";
import { describe, it } from "node:test";
import { Client } from "@modelcontextprotocol/client";
import { Client as OlderClient } from "@modelcontextprotocol/sdk/client/index.js";
import { InMemoryTransport as OlderTransport } from "@modelcontextprotocol/sdk/inMemory.js";
import { McpServer as OlderServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { InMemoryTransport, McpServer } from "@modelcontextprotocol/server";
import { Failed } from "amends";
import { CALL_ID, recordTools } from "amends/mcp";
import { z } from "zod";
import { type Data, Desk } from "./support/site.js";

const about = { name: "desk", version: "1" };
const text = (text: string) => ({ content: [{ type: "text", text }] });
const versions = {
  1: () => [new OlderServer(about), new OlderClient(about), OlderTransport] as const,
  2: () => [new McpServer(about), new Client(about), InMemoryTransport] as const,
};

for (const [version, create] of Object.entries(versions)) {
  async function connect(desk: Desk, handlers: Record<string, () => unknown>) {
    const [server, client, transport] = create();
    const ledger = desk.ledger();
    recordTools(ledger, server);
    for (const [name, handler] of Object.entries(handlers)) {
      const annotations = { readOnlyHint: name === "look" || name === "pay" };
      const inputSchema = z.object({ slot: z.string() });
      (server as Data).registerTool(name, { inputSchema, annotations }, handler);
    }
    const [near, far]: Data[] = transport.createLinkedPair();
    await Promise.all([server.connect(near), client.connect(far)]);
    const call = (name: string, _meta = {}): Promise<Data> =>
      (client as Data).callTool({ name, arguments: { slot: "19:00" }, _meta });
    return { server, ledger, call };
  }

  describe(`version ${version} of the MCP SDK`, { concurrency: true }, () => {
    it("records each tool's outcome under the call that the client names", async () => {
      const desk = new Desk();
      const handlers = {
        book: () => text('{"id": "bk-1"}'),
        crash: () => Promise.reject(new Error("lost")),
        full: () => Promise.reject(new Failed("full")),
        late: () => ({ ...text("The request timed out."), isError: true }),
        refused: () => ({ ...text("No such slot."), isError: true }),
      };
      const { call } = await connect(desk, handlers);

      const answers = Object.keys(handlers).map((name) => call(name, { [CALL_ID]: "chat-1" }));

      deepEqual((await Promise.all(answers))[0], text('{"id": "bk-1"}'));
      deepEqual(
        (await desk.actions()).map((a) => [a.tool, a.status, a.external_ref, a.call_id]).sort(),
        [
          ["book", "committed", "bk-1", "chat-1"],
          ["crash", "started", null, "chat-1"],
          ["full", "failed", null, "chat-1"],
          ["late", "started", null, "chat-1"],
          ["refused", "failed", null, "chat-1"],
        ],
      );
    });

    it("stops a frozen write, and trusts a read-only hint unless the catalog differs", async () => {
      const desk = new Desk();
      const ran = () => text("ran");
      const { call } = await connect(desk, { look: ran, pay: ran });
      await desk.freeze();

      deepEqual(await call("look"), text("ran"));
      deepEqual(await call("pay"), {
        ...text("pay was not run: it is blocked (frozen)."),
        isError: true,
      });
    });

    it("makes each request an action of the connection's call", async () => {
      const desk = new Desk();
      const { server, ledger, call } = await connect(desk, { book: () => text("ok") });

      await call("book");
      await call("book");

      const [first, second] = await desk.actions();
      equal(first.call_id, second.call_id);
      throws(() => recordTools(ledger, server), /count twice/);
      throws(() => recordTools(ledger, server.server as Data), /McpServer/);
    });
  });
}
