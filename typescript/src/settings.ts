import { createHash, createHmac } from "node:crypto";
import { join, resolve } from "node:path";
import { AmendsError } from "./errors.js";

export interface SettingsOptions {
  /** The address of `amends serve`. The default is `AMENDS_URL`. */
  url?: string | undefined;
  /** The default is `AMENDS_TOKEN`. */
  token?: string | undefined;
  /** The folder where events wait during an outage: `AMENDS_SPOOL`, or else `.amends/spool`. */
  spool?: string | undefined;
  /** Keys the hash in a step's action ids, and the spool. The default is `AMENDS_ID_SECRET`. */
  idSecret?: string | undefined;
  /**
   * Which writes run during an outage. By default, those of class 3 and above, and unclassified
   * ones, run only while the agent's copy of the freezes is under a minute old. `"spool"` lets
   * every write run, and `"block"` lets none.
   */
  onUnavailable?: "spool" | "block" | undefined;
  /** Receives each fault in recording. The default is `console.warn`. */
  warn?: ((message: string) => void) | undefined;
}

export type Settings = ReturnType<typeof resolveSettings>;

export function resolveSettings(options: SettingsOptions) {
  const { env } = process;
  const url = (options.url ?? env.AMENDS_URL ?? "").trim().replace(/\/+$/, "");
  const token = (options.token ?? env.AMENDS_TOKEN ?? "").trim();
  const idSecret = (options.idSecret ?? env.AMENDS_ID_SECRET ?? "").trim();
  const { onUnavailable, warn = console.warn } = options;
  if (!/^https?:\/\/[^@?#]+$/.test(url) || !URL.canParse(url)) {
    throw new AmendsError(
      "Set AMENDS_URL to the address of `amends serve`, such as http://127.0.0.1:8470, " +
        "with no password or query.",
    );
  }
  if (/[^!-~]/.test(token)) throw new AmendsError("AMENDS_TOKEN may have only visible ASCII.");
  if (![undefined, "spool", "block"].includes(onUnavailable)) {
    throw new AmendsError('onUnavailable is "spool" or "block".');
  }
  return {
    url,
    token,
    onUnavailable,
    spool: resolve(
      options.spool ?? (env.AMENDS_SPOOL || join(env.AMENDS_DATA || ".amends", "spool")),
    ),
    idKey: idSecret ? createHash("sha256").update(idSecret).digest() : Buffer.alloc(0),
    // The ledger stores the token's SHA-256, so this must not follow from that.
    spoolKey: createHmac("sha256", "amends spool")
      .update(idSecret || token)
      .digest(),
    warn(message: string): void {
      try {
        warn(`amends: ${message}`);
      } catch {} // A fault in recording must not reach a tool's caller.
    },
  };
}
