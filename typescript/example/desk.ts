// A front desk that books a table, and the compensator that takes a booking back.
//
//   node desk.js serve      serves the compensator on PORT
//   node desk.js 19:00      books that slot

import { mkdir, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { Blocked, current, Ledger } from "amends";
import { compensator } from "amends/compensator";

const [command = "19:00"] = process.argv.slice(2);

if (command === "serve") {
  // Removing a booking twice does no harm. Otherwise, pass `undo.key` to the provider.
  const cancel = compensator(async (undo) => {
    await rm(`bookings/${encodeURIComponent(undo.action.external_ref)}`, { force: true });
  });
  createServer(cancel).listen(Number(process.env.PORT ?? 8471), "127.0.0.1", () => {
    console.log("Ready to undo.");
  });
} else {
  const ledger = new Ledger({ agentId: "desk", promptVersion: "p-412" });
  const book = ledger.tool("book", async ({ slot }) => {
    const id = `bk-${current().idempotencyKey.slice(0, 8)}`;
    await mkdir("bookings", { recursive: true });
    await writeFile(`bookings/${id}`, slot);
    return { id };
  });

  try {
    const { id } = await ledger.call("call-8f21", () => book({ slot: command }));
    console.log(`Booked as ${id}.`);
  } catch (error) {
    if (!(error instanceof Blocked)) throw error;
    console.log(`Not booked: ${error.reason}.`);
  }
  await ledger.close();
}
