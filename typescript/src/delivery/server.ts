/** The requests that an agent makes to `amends serve`. */

import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { asError, NotStored, Refused, TooLarge, Unavailable } from "../errors.js";
import type { Settings } from "../settings.js";
import { containerIn, isObject } from "../values/json.js";
import { type GateAnswer, GateSummary } from "./gate-summary.js";

const TIMEOUT_MS = 5000;
const NEVER_CONNECTED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN)$/;

interface Request {
  path: string;
  body?: string;
  /** A member that the answer must have, or it may have come from a proxy. */
  expects: string;
}

export class Server {
  // Not `fetch`, which some web frameworks replace with one that caches, and so would hide a freeze.
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;

  constructor(private readonly settings: Settings) {
    this.#protocol = settings.url.startsWith("https:") ? https : http;
    this.#agent = new this.#protocol.Agent({ keepAlive: true });
  }

  /** Send events. Return the reason for each rejected one, by its index. */
  async send(lines: string[]): Promise<Map<number, string>> {
    type Received = { rejected: { index: number; reason: string }[] };
    try {
      const request = { path: "/v1/events", body: lines.join("\n"), expects: "rejected" };
      const { rejected } = await this.ask<Received>(request);
      return new Map(rejected.map(({ index, reason }) => [index, reason]));
    } catch (error) {
      if (!(error instanceof TooLarge)) throw error;
      if (lines.length === 1) return new Map([[0, error.message]]);
      const half = lines.length >> 1;
      const reasons = await this.send(lines.slice(0, half));
      for (const [index, why] of await this.send(lines.slice(half))) reasons.set(half + index, why);
      return reasons;
    }
  }

  async gateSummary(): Promise<GateSummary> {
    return new GateSummary(await this.ask<GateAnswer>({ path: "/v1/gate", expects: "freezes" }));
  }

  /** Return the JSON answer, or throw Unavailable or one of its subclasses. */
  async ask<Answer>(request: Request): Promise<Answer> {
    const { url } = this.settings;
    const { status, body } = await this.#exchange(request);
    const answer = containerIn(body);
    const members = isObject(answer) ? answer : {};
    if ([200, 201, 409].includes(status) && request.expects in members) return members as Answer;
    const why = JSON.stringify(String(members.error ?? body).slice(0, 500));
    const problem = `${url} answered ${status}, ${why}.`;
    if (status === 401 || status === 403) throw new Refused(`${problem} Check AMENDS_TOKEN.`);
    if (status === 413) throw new TooLarge(problem);
    const hint = [400, 429, 503].includes(status) ? "" : " Check AMENDS_URL.";
    throw new (status >= 300 && status < 500 ? NotStored : Unavailable)(problem + hint);
  }

  async #exchange(request: Request, isRepeat = false): Promise<{ status: number; body: string }> {
    const { url, token } = this.settings;
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const outgoing = this.#protocol.request(url + request.path, {
      method: request.body === undefined ? "GET" : "POST",
      headers: {
        "Content-Type": "application/x-ndjson",
        ...(token && { Authorization: `Bearer ${token}` }),
      },
      agent: isRepeat ? false : this.#agent,
      signal,
    });
    try {
      const reply = await new Promise<http.IncomingMessage>((resolve, reject) => {
        outgoing.on("response", resolve).on("error", reject).end(request.body);
      });
      return { status: reply.statusCode ?? 0, body: await text(reply) };
    } catch (error) {
      // The server closed an idle connection just as it was used. Repeating is harmless.
      if (outgoing.reusedSocket && !signal.aborted) return this.#exchange(request, true);
      const { code = "", message } = asError(error) as NodeJS.ErrnoException;
      const cause = signal.aborted ? "it timed out" : code || message;
      const Kind = NEVER_CONNECTED.test(code) && !isRepeat ? NotStored : Unavailable;
      throw new Kind(`${url} does not answer (${cause}). Check AMENDS_URL.`);
    }
  }
}
