import { request as forward, type RequestListener, type Server } from "node:http";
import { buffer } from "node:stream/consumers";
import { listen, url as serverUrl, urlOf } from "./site.js";

/** A proxy before the server, which a test can break. */
export class Network {
  url = "";
  /** For a POST: the server gets the request, and the agent gets no answer. */
  losesAnswers = false;
  hangs = false;
  maxBytes = Infinity;
  #proxy?: Server;

  readonly #relay: RequestListener = (request, response) => {
    void buffer(request).then((body) => {
      if (this.hangs) return;
      if (request.url === "/mend") {
        this.losesAnswers = false;
        return void response.end();
      }
      if (body.length > this.maxBytes) return void response.writeHead(413).end("<html>");
      const { method, headers } = request;
      const outgoing = forward(serverUrl + request.url, { method, headers, agent: false });
      outgoing.end(body).on("response", (answer) => {
        if (this.losesAnswers && method === "POST") return void response.destroy();
        answer.pipe(response.writeHead(answer.statusCode ?? 500));
      });
    });
  };

  async up(): Promise<this> {
    this.#proxy = await listen(this.#relay, this.url ? Number(new URL(this.url).port) : 0);
    this.url = urlOf(this.#proxy);
    return this;
  }

  async down(): Promise<this> {
    const closed = new Promise((done) => this.#proxy?.close(done));
    this.#proxy?.closeAllConnections();
    await closed;
    return this;
  }
}
