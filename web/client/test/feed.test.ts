import { expect, test, vi } from "vitest";
import { followFeed } from "../src/index.ts";
import { startGateway } from "./gateway.ts";

async function follow() {
  const gateway = await startGateway();
  const [listener, closing] = [{ onEvent: vi.fn(), onOpen: vi.fn() }, new AbortController()];
  const following = followFeed(
    { url: gateway.url, retryDelayMs: 1, maxRetries: 0 },
    listener,
    closing.signal,
  );
  return { gateway, listener, closing, following };
}

test("the feed outlasts any failure that may pass, and tells of each new connection", async () => {
  const { gateway, listener, closing, following } = await follow();
  (await gateway.next()).emit(1, { type: "chat.changed" }).response.end();
  for (const status of [503, 429]) (await gateway.next()).reply(status);
  const last = (await gateway.next()).emit(1, { type: "turn.done" });
  await vi.waitUntil(() => listener.onEvent.mock.calls.length === 2);
  closing.abort();
  await following;
  await vi.waitUntil(() => last.closed);
  expect(listener.onEvent.mock.calls.flat()).toEqual([{ type: "chat.changed" }, { type: "turn.done" }]);
  expect(listener.onOpen).toHaveBeenCalledTimes(2);
});

test("a refused key ends it", async () => {
  const { gateway, following } = await follow();
  (await gateway.next()).reply(401);
  await expect(following).rejects.toMatchObject({ details: { status: 401 } });
});
