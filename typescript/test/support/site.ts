/** A real `amends serve`, with compensators that keep what they are asked. */

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer, type RequestListener, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Ledger, type LedgerOptions } from "amends";
import { compensator, inspector, type Undo } from "amends/compensator";
import { decode } from "#src/values/json.js";

// biome-ignore lint/suspicious/noExplicitAny: tests read whatever the server answers
export type Data = any;

export const SECRET = `whsec_${Buffer.from("the secret of these tests").toString("base64")}`;
export const vectors: Data = decode(await readFile("../tests/sdk/vectors.json", "utf8"));
export const folder = await mkdtemp(join(tmpdir(), "amends-"));

const ADMIN = "the-admins-token-for-these-tests";
const desks = new Map<string, Desk>();
const deskOf = (action: Data) => desks.get(action.tenant_id) as Desk;

const undo = compensator(
  async (request) => {
    deskOf(request.action).undos.push(request);
    return deskOf(request.action).onUndo(request);
  },
  { secret: SECRET },
);
const inspect = inspector(
  async (action) => {
    deskOf(action).inspections++;
    return deskOf(action).inspection;
  },
  { secret: SECRET },
);
const provider = await listen((request, response) =>
  (request.url === "/inspect" ? inspect : undo)(request, response),
);
const providerUrl = urlOf(provider);

const verify = Object.entries(vectors.tools.verify).map(([k, v]) => `${k} = ${JSON.stringify(v)}`);
await writeFile(
  join(folder, "amends.toml"),
  `[tools]
search = { class = 0 }
book = { class = 2, ref = "{result.id}", undo = "${providerUrl}" }
ship = { class = 2, undo = "${providerUrl}", inspect = "${providerUrl}/inspect" }
pay = { class = 3, amount = "{args.usd}", currency = "USD", undo = "${providerUrl}" }
text = { class = 4, run = "${providerUrl}", delay = "1h" }
sign = { class = 5, redact = ["args.pin"] }
once = { class = 2, replay = "recorded" }
scan = { class = 2, redact = ["result"] }

[tools.verify]
${verify.join("\n")}
`,
);

const outside = Object.entries(process.env).filter(([name]) => !name.startsWith("AMENDS_"));
const server = spawn(resolve("../.venv/bin/amends"), ["serve", "--port", "0"], {
  cwd: folder,
  env: { ...Object.fromEntries(outside), AMENDS_TOKEN: ADMIN, AMENDS_WEBHOOK_SECRET: SECRET },
});
process.on("exit", () => server.kill());
export const url = await new Promise<string>((found, failed) => {
  const printed: string[] = [];
  for (const input of [server.stdout, server.stderr]) {
    createInterface({ input }).on("line", (line) => {
      printed.push(line);
      if (line.includes("Listening on ")) found(line.split(" ").at(-1) as string);
    });
  }
  server.on("error", failed).on("exit", () => failed(new Error(printed.join("\n"))));
});
export const token = await newToken();

export async function stop() {
  server.kill();
  await once(server, "exit");
  provider.close();
  await rm(folder, { recursive: true });
}

/** Send a GET as the admin, or a POST if there is a body. */
export async function ask(path: string, body?: object): Promise<Data> {
  const answer = await fetch(url + path, {
    headers: { Authorization: `Bearer ${ADMIN}`, "Content-Type": "application/json" },
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  });
  if (!answer.ok) throw new Error(`${path}: ${await answer.text()}`);
  return decode(await answer.text());
}

export async function newToken(...tenants: string[]): Promise<string> {
  return (await ask("/v1/tokens", { name: randomUUID(), role: "agent", tenants })).token;
}

export async function listen(listener: RequestListener, port = 0): Promise<Server> {
  const listening = createServer(listener).listen(port, "127.0.0.1").unref();
  await once(listening, "listening");
  return listening;
}

export function urlOf(listening: Server): string {
  return `http://127.0.0.1:${(listening.address() as AddressInfo).port}`;
}

export async function eventually(isTrue: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 60_000; !(await isTrue()); await sleep(100)) {
    if (Date.now() > deadline) throw new Error(`It never came true: ${isTrue}`);
  }
}

/** One test's tenant, so that tests can run side by side. */
export class Desk {
  readonly tenant: string = randomUUID();
  readonly spool = join(folder, this.tenant);
  readonly warnings: string[] = [];
  readonly undos: Undo[] = [];
  onUndo: (undo: Undo) => Data = () => {};
  inspection: Data = {};
  inspections = 0;

  constructor() {
    desks.set(this.tenant, this);
  }

  ledger(options: LedgerOptions = {}): Ledger {
    const agent = { agentId: "desk", promptVersion: "p-412", tenantId: this.tenant };
    const warn = (message: string) => this.warnings.push(message);
    return new Ledger({ url, token, spool: this.spool, warn, ...agent, ...options });
  }

  /** Return the tenant's actions, oldest first. */
  async actions(): Promise<Data[]> {
    const { actions } = await ask(`/v1/actions?tenant_id=${this.tenant}`);
    return actions.sort((one: Data, other: Data) => one.ts.localeCompare(other.ts));
  }

  async statuses(): Promise<string[]> {
    return (await this.actions()).map(({ tool, status }) => `${tool} ${status}`).sort();
  }

  /** Return once every agent's copy of the freezes is too old to be used. */
  async freeze(match = {}, frozen = true) {
    const matches = [{ tenant_id: this.tenant, ...match }];
    await ask("/v1/freezes", { matches, frozen, note: "a private note" });
    await sleep(800);
  }

  async limit(count: number) {
    await ask("/v1/limits", { name: this.tenant, match: { tenant_id: this.tenant }, count });
    await sleep(800);
  }

  async approve(actionId: string | undefined) {
    await ask(`/v1/reviews/${actionId}`, {
      verdict: "approve",
      tenant_id: this.tenant,
      wait: true,
    });
  }
}
