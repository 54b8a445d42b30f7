import { deepEqual, equal } from "node:assert/strict";
import { describe, it } from "node:test";
import { type Call, current } from "amends";
import { GateSummary } from "#src/delivery/gate-summary.js";
import { sealed } from "#src/delivery/sealing.js";
import { withoutSecrets } from "#src/values/secrets.js";
import { type Data, Desk, vectors } from "./support/site.js";

describe("the vectors that both SDKs share", { concurrency: true }, () => {
  for (const { name, tenant_id, call_id, steps, tool, args, id_secret, ...ids } of vectors.ids) {
    it(`ids: ${name}`, async () => {
      const ledger = new Desk().ledger({ tenantId: tenant_id, idSecret: id_secret });
      const idOf = () => ledger.action(tool, args, () => current().actionId);
      const inSteps = ([step, ...inner]: string[]): Promise<unknown> =>
        ledger.call({ callId: call_id, step }, async (call: Call & Data) =>
          inner.length
            ? inSteps(inner)
            : { action_ids: [await idOf(), await idOf()], turn_id: call.turn.id },
        );

      deepEqual(await inSteps(steps), ids);
    });
  }

  it("a result decides the status", async () => {
    const desk = new Desk();
    const answer = desk.ledger().tool("answer", (number) => vectors.results[number].result);

    await Promise.all(vectors.results.map((_: unknown, number: number) => answer(number)));

    const actions = (await desk.actions()).sort((one, other) => one.args - other.args);
    deepEqual(
      actions.map((action) => action.status),
      vectors.results.map((vector: Data) => vector.status),
    );
  });

  it("a secret reaches neither an id nor the disk", () => {
    const catalog = JSON.stringify({ tools: vectors.tools });
    const summary = new GateSummary({ ...new GateSummary().answer, catalog, ledger_id: "any" });
    for (const { tool, args, secrets } of vectors.secrets) {
      const hashed = JSON.stringify(withoutSecrets(args, vectors.tools[tool]?.redact));
      const spooled = sealed({ tool, args }, summary, Buffer.alloc(32));

      deepEqual(
        secrets.filter((secret: string) => (hashed + spooled).includes(secret)),
        [],
      );
    }
  });

  it("a freeze matches a write", () => {
    const anything = { agent_id: null, tool: null, prompt_version: null, tenant_id: null };
    for (const { match, write, is_frozen } of vectors.freezes) {
      const freezes = [
        { what: "writes", match: { ...anything, ...match }, at: "", by: "", note: "" },
      ];
      const summary = new GateSummary({ ...new GateSummary().answer, freezes });

      equal(summary.whyFrozen(write) !== undefined, is_frozen, JSON.stringify([match, write]));
    }
  });
});
