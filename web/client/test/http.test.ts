import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { request } from "../src/index.ts";
import { startGateway } from "./gateway.ts";

test("a body is given time by its size, and no more", async () => {
  const gateway = await startGateway();
  const upload = (bytes: number) =>
    request(
      { url: gateway.url, timeoutMs: 50 },
      { method: "PUT", path: "/", body: new Blob([new Uint8Array(bytes)]) },
    );
  const large = upload(160_000);
  const received = await gateway.next();
  await sleep(150);
  received.reply(200, { stored: true });
  expect(await large).toEqual({ stored: true });
  await expect(upload(10)).rejects.toMatchObject({ code: "TIMEOUT" });
});
