import { setTimeout as after } from "node:timers/promises";
import { expect, test } from "vitest";
import { downloadAttachment, getTurn, startTurn, uploadAttachment } from "../src/index.ts";
import { startGateway } from "./gateway.ts";

test("a turn without a stream starts once, however often its request is repeated", async () => {
  const gateway = await startGateway();
  const started = startTurn({ url: gateway.url, retryDelayMs: 1 }, { message: "Hi", wait: 5 });
  const lost = await gateway.next();
  lost.drop();
  const again = await gateway.next();
  again.reply(200, { status: "done" });

  expect((await started).status).toBe("done");
  expect(again.body).toEqual({ message: "Hi", wait: 5, stream: false });
  expect(again.headers["idempotency-key"]).toBe(String(lost.headers["idempotency-key"]));
});

test("the time that the server was asked to wait is no silence", async () => {
  const gateway = await startGateway();
  const turn = getTurn({ url: gateway.url, timeoutMs: 300, maxRetries: 0 }, "t1", 5);
  const request = await gateway.next();
  await after(400);
  request.reply(200, { status: "waiting" });

  expect([request.line, (await turn).status]).toEqual(["GET /v1/turns/t1?wait=5", "waiting"]);
});

test("a file goes up under its name, and comes back", async () => {
  const gateway = await startGateway();
  const uploaded = uploadAttachment(gateway, new File(["a,b"], "Q1 & Q2.csv"));
  const upload = await gateway.next();
  upload.reply(201, { id: "f1" });
  const downloaded = downloadAttachment(gateway, (await uploaded).id);
  const download = await gateway.next();
  download.response.end("a,b");

  expect([upload.line, upload.body]).toEqual([
    "POST /v1/attachments?name=Q1%20%26%20Q2.csv",
    { file: "a,b" },
  ]);
  expect([download.line, await (await downloaded).text()]).toEqual(["GET /v1/attachments/f1", "a,b"]);
});
