import type { Settings } from "../settings.js";
import { Backlog } from "./backlog.js";
import { GateCache } from "./gate-cache.js";
import { Outbox } from "./outbox.js";
import { Server } from "./server.js";

/** What a `Ledger` shares with its calls and actions. */
export type Connection = ReturnType<typeof connect>;

export function connect(settings: Settings) {
  const server = new Server(settings);
  const gate = new GateCache(server, settings);
  const backlog = new Backlog(server, gate, settings);
  return { settings, server, gate, backlog, outbox: new Outbox(backlog, settings) };
}
