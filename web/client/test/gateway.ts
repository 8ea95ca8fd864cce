/** An HTTP server that plays the gateway, so that a test decides each byte and where a connection breaks. */

import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished, vi } from "vitest";

export const STARTED = {
  type: "turn_started",
  turn_id: "t1",
  chat_id: "c1",
  session_id: "s1",
  user_message_id: "q1",
  model: "m",
};
export const delta = (text: string) => ({ type: "answer_delta", text });
export const ended = (type = "turn_done") => ({
  type,
  result: { message_id: "a1", usage: { total_tokens: 7 } },
});

export class Received {
  closed = false;

  constructor(
    readonly line: string,
    readonly headers: IncomingHttpHeaders,
    readonly body: Record<string, unknown>,
    readonly response: ServerResponse,
  ) {
    response.on("close", () => {
      this.closed = true;
    });
  }

  write(bytes: string | Uint8Array): this {
    if (!this.response.headersSent) this.response.writeHead(200, { "Content-Type": "text/event-stream" });
    this.response.write(bytes);
    return this;
  }

  /** Sends events whose ids count up from `firstId`. */
  emit(firstId: number, ...events: object[]): this {
    return this.write(
      events.map((event, n) => `id: ${firstId + n}\ndata: ${JSON.stringify(event)}\n\n`).join(""),
    );
  }

  reply(status: number, body: object = {}): void {
    this.response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  }

  /** Closes the socket after what was written, without ending the response. */
  drop(): void {
    this.response.socket?.end();
  }
}

export async function startGateway() {
  const received: Received[] = [];
  const server = createServer(async (request, response) => {
    const sent = await text(request);
    const body = request.headers["content-type"] === "application/json" ? JSON.parse(sent) : { file: sent };
    received.push(new Received(`${request.method} ${request.url}`, request.headers, body, response));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });

  let taken = 0;
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    received,
    async next(): Promise<Received> {
      await vi.waitUntil(() => received.length > taken, { interval: 2, timeout: 3000 });
      return received[taken++] as Received;
    },
  };
}
