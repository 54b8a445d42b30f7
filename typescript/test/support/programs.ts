import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { type Desk, token, url } from "./site.js";

/** Run an agent in a process of its own, and return how it ended. */
export async function runAgent(desk: Desk, code: string, env = {}): Promise<string> {
  const prelude = `import { Ledger } from "amends";
    const ledger = new Ledger({ tenantId: "${desk.tenant}" });`;
  const agent = spawn(process.execPath, ["--input-type=module", "--eval", prelude + code], {
    env: { AMENDS_URL: url, AMENDS_TOKEN: token, AMENDS_SPOOL: desk.spool, ...env },
  });
  const [errors, [status, signal]] = await Promise.all([text(agent.stderr), once(agent, "exit")]);
  return signal ?? (status === 0 ? "ended" : errors);
}
