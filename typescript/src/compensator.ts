/** Serves the functions that a catalog names by URL: a tool's `undo`, `run` and `inspect`. */

import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { AmendsError, asError, Failed } from "./errors.js";
import { decode, encode } from "./values/json.js";
import { snapshot } from "./values/snapshot.js";

export { Failed };

const MAX_BODY_BYTES = 4_000_000;
const MAX_AGE_SECONDS = 300;

// biome-ignore lint/suspicious/noExplicitAny: each tool has its own arguments and result
type Data = any;

/** An action's fields, under their names in the events reference. `amount` is text. */
export type Action = Record<string, Data> & { action_id: string; tenant_id: string; tool: string };

export interface Undo {
  /** A tool's `run` gets `execute`. */
  verb: "cancel" | "reverse" | "compensate" | "execute";
  /** Pass this to the provider as the idempotency key: an attempt whose answer was lost is repeated. */
  key: string;
  attempt: number;
  action: Action;
  params: Record<string, Data>;
}

/** The undo is done. `amount` is in major units, and `result` is for a tool's `run`. */
export interface Outcome {
  outcome?: "cancelled" | "reversed" | "compensated";
  ref?: string;
  amount?: string | number;
  result?: unknown;
}

export interface Inspection extends Omit<Outcome, "result"> {
  undone?: boolean;
  changed?: string[];
  failed?: boolean | string;
}

/** Return this if the provider has accepted the undo, and has not finished it. */
export class Accepted {
  constructor(readonly details: Pick<Outcome, "ref" | "amount"> = {}) {}
}

/** Throw this if the provider changed nothing and asks for a pause. It costs no attempt. */
export class Busy extends Error {
  constructor(readonly retryAfterSeconds?: number) {
    super("The provider is busy.");
  }
}

/** Throw this if the target has changed since the action, so that a person must look. */
export class Superseded extends Error {
  constructor(readonly changed: string[] = []) {
    super("The target has changed.");
  }
}

export interface EndpointOptions {
  /** The default is `AMENDS_WEBHOOK_SECRET`. */
  secret?: string | undefined;
}

/** A listener for `http.createServer`, or a route of Express that has no body parser before it. */
export type Listener = (request: IncomingMessage, response: ServerResponse) => void;

type Answer<Value> = Value | Promise<Value>;
type Reply = [status: number, body: unknown, headers?: Record<string, string>];

/** Serve a tool's `undo` or `run`. After an error other than these classes, the outcome is unknown. */
export function compensator(
  // biome-ignore lint/suspicious/noConfusingVoidType: a function that is done may return nothing
  undo: (undo: Undo) => Answer<Outcome | Accepted | void>,
  options?: EndpointOptions,
): Listener {
  return signedEndpoint(options, async (request: Undo) => {
    // Without this, a catalog that names this URL as `inspect` would undo at each look.
    if (!request.verb) return [400, { error: "This endpoint undoes, and cannot inspect." }];
    try {
      const answer = await undo(request);
      if (answer instanceof Accepted) return [202, answer.details];
      if (answer === undefined || isOutcome(answer)) return [200, answer ?? {}];
      // It may be a provider's own object, with an error, or an amount in minor units.
      return [500, { error: "The function returned something other than an outcome." }];
    } catch (error) {
      if (error instanceof Superseded) return [409, { changed: error.changed }];
      if (error instanceof Failed) return [422, { error: error.message }];
      if (!(error instanceof Busy)) throw error;
      const seconds = error.retryAfterSeconds;
      return [429, {}, seconds ? { "Retry-After": `${Math.ceil(seconds)}` } : {}];
    }
  });
}

/** Serve a tool's `inspect`. */
export function inspector(
  inspect: (action: Action) => Answer<Inspection>,
  options?: EndpointOptions,
): Listener {
  return signedEndpoint(options, async (request: Partial<Undo>) => {
    // Without this, a catalog that names this URL as `undo` would take the answer for "done".
    if (request.verb) return [400, { error: "This endpoint inspects, and cannot undo." }];
    return [200, await inspect(request.action as Action)];
  });
}

/** Check a request's signature and age, as Standard Webhooks specifies. Give it the raw body. */
export function isSigned(body: Uint8Array, headers: IncomingHttpHeaders, secret: string): boolean {
  const { "webhook-id": id, "webhook-timestamp": time, "webhook-signature": given = "" } = headers;
  const hmac = createHmac("sha256", signingKey(secret)).update(`${id}.${time}.`).update(body);
  const expected = Buffer.from(`v1,${hmac.digest("base64")}`);
  const matches = (signature: Buffer) =>
    signature.length === expected.length && timingSafeEqual(signature, expected);
  const signatures = String(given).split(" ");
  const isRecent = Math.abs(Date.now() / 1000 - Number(time)) <= MAX_AGE_SECONDS;
  return isRecent && signatures.some((signature) => matches(Buffer.from(signature)));
}

function signedEndpoint<Request>(
  { secret = process.env.AMENDS_WEBHOOK_SECRET ?? "" }: EndpointOptions = {},
  handle: (request: Request) => Promise<Reply>,
): Listener {
  signingKey(secret);
  const answer = async (request: IncomingMessage): Promise<Reply> => {
    if (request.readableEnded) return [400, { error: "A body parser has read the signed body." }];
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of request) {
      bytes += chunk.length;
      if (bytes > MAX_BODY_BYTES) return [413, { error: "The body is too large." }];
      chunks.push(chunk);
    }
    const body = Buffer.concat(chunks);
    if (!isSigned(body, request.headers, secret)) {
      return [
        401,
        { error: "The signature is missing, wrong or old. Check AMENDS_WEBHOOK_SECRET." },
      ];
    }
    return handle(decode(body.toString()) as Request);
  };
  return (request, response) => {
    void answer(request)
      .catch((error): Reply => {
        // amends records the answer, and a message may contain a secret. So it stays in this log.
        console.error(error);
        return [500, { error: asError(error).name }];
      })
      .then(([status, body, headers]) => {
        if (response.headersSent) return; // A timeout of the web framework has answered.
        response.writeHead(status, { "Content-Type": "application/json", ...headers });
        response.end(encode(snapshot(body).value));
      });
  };
}

function signingKey(secret: string): Buffer {
  const base64 = secret.trim().replace(/^whsec_/, "");
  if (!/^[A-Za-z\d+/]{2,}={0,2}$/.test(base64)) {
    throw new AmendsError("Set AMENDS_WEBHOOK_SECRET as for the server: whsec_ and then base64.");
  }
  return Buffer.from(base64, "base64");
}

function isOutcome(answer: unknown): boolean {
  const isKnown = (name: string) => ["outcome", "ref", "amount", "result"].includes(name);
  return answer?.constructor === Object && Object.keys(answer).every(isKnown);
}
