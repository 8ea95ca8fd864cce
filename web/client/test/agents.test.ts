// @vitest-environment jsdom

import { act, cleanup, waitFor } from "@testing-library/react";
import { afterEach, describe, expect, test, vi } from "vitest";
import { delta, ended, STARTED } from "./gateway.ts";
import { setUp } from "./setUp.ts";

afterEach(cleanup);

const REFUND = { id: "c1", name: "shop__refund", arguments: { order: 7 }, needs: "approval" };
const LOCATE = { id: "c2", name: "locate", arguments: { exact: true }, needs: "result" };
const TOOL = { name: "locate", description: "Where the user is.", parameters: { type: "object" } };
const PHOTO = { id: "f1", name: "photo.png", media_type: "image/png", size: 3 };
const RESUMED = { type: "turn_resumed" };

function waitsFor(...calls: (typeof REFUND | typeof LOCATE)[]) {
  const starts = calls.map((call) => ({ ...call, type: "tool_call_start", round: 1 }));
  return [...starts, { type: "turn_waiting", calls, expires_at: "2030-01-01T00:00:00Z" }];
}

function stored(id: string, role: string, content: string, fields = {}) {
  return { id, session_id: id, role, content, status: "done", metadata: {}, ...fields };
}

test("sends a turn's choices under the gateway's names, and shows its agent and output", async () => {
  const { ask, chat, becomes } = await setUp({
    agent: "support",
    context: "On /orders/7",
    timezone: "Asia/Tokyo",
    tools: [{ ...TOOL, run: () => "Kyoto" }],
    credentials: async () => ({ shop: "token" }),
  });
  const request = await ask("", { attachments: [PHOTO], outputSchema: { type: "object" } });
  const done = { type: "turn_done", result: { output: { late: true } } };
  request.emit(1, STARTED, { type: "agent_changed", agent: "billing", model: "large" }, delta("{}"), done);
  await becomes("ready");

  expect(request.body).toMatchObject({
    ...{
      message: "",
      agent: "support",
      context: "On /orders/7",
      timezone: "Asia/Tokyo",
      attachments: ["f1"],
    },
    ...{ credentials: { shop: "token" }, output_schema: { type: "object" }, tools: [TOOL] },
  });
  expect(chat().messages).toMatchObject([
    { attachments: [PHOTO] },
    { metadata: { agent: "billing", model: "large", output: { late: true } } },
  ]);
});

test("a regeneration sends no context, which stays with its question", async () => {
  const { ask, retry, becomes } = await setUp({ agent: "support", context: "On /orders/7" });
  (await ask()).emit(1, STARTED, delta("Hm"), ended());
  await becomes("ready");

  expect((await retry()).body).toEqual({ agent: "support", if_busy: "interrupt", on_disconnect: "continue" });
});

describe("a turn that waits", () => {
  test("goes on once each call is settled, with a fresh token each time", async () => {
    let tokens = 0;
    const { ask, chat, gateway, becomes, texts } = await setUp({
      tools: [TOOL],
      credentials: () => ({ shop: `token-${++tokens}` }),
    });
    const stream = (await ask()).emit(1, STARTED, ...waitsFor(REFUND, LOCATE));
    await becomes("waiting");
    expect(chat().calls).toEqual([REFUND, LOCATE]);

    act(() => void chat().deny("c1", "Too much"));
    const denial = await gateway.next();
    denial.reply(200);
    await waitFor(() => expect(chat().calls).toEqual([LOCATE]));
    expect(chat().status).toBe("waiting");
    act(() => void chat().addToolResult("c2", { city: "Kyoto" }));
    const result = await gateway.next();
    result.reply(200);
    await becomes("streaming");
    stream.emit(5, RESUMED, delta("Fine"), ended());
    await becomes("ready");

    expect(denial.line).toBe("POST /v1/turns/t1/resume");
    expect(denial.body).toEqual({
      calls: [{ id: "c1", approve: false, reason: "Too much" }],
      credentials: { shop: "token-2" },
    });
    expect(result.body.calls).toEqual([{ id: "c2", result: '{"city":"Kyoto"}', is_error: false }]);
    expect([texts(), chat().calls]).toEqual([["Hi", "Fine"], []]);
  });

  test("keeps a call on show if its approval is refused", async () => {
    const { ask, chat, gateway, becomes } = await setUp();
    (await ask()).emit(1, STARTED, ...waitsFor(REFUND));
    await becomes("waiting");
    act(() => void chat().approve("c1"));
    (await gateway.next()).reply(401, { error: { code: "unauthorized", message: "Sign in." } });

    await waitFor(() => expect(chat().error?.message).toBe("Sign in."));
    expect([chat().status, chat().calls]).toEqual(["waiting", [REFUND]]);
  });

  test("outlasts any number of restarts of its gateway", async () => {
    const { ask, chat, gateway, becomes } = await setUp({ maxRetries: 1 });
    (await ask()).emit(1, STARTED, ...waitsFor(REFUND)).drop();
    for (let restarts = 0; restarts < 4; restarts++) (await gateway.next()).write(": keep-alive\n\n").drop();
    const stream = await gateway.next();
    expect(chat().status).toBe("waiting");
    stream.emit(4, RESUMED, ended());
    await becomes("ready");
  });

  test("is left waiting when its page goes", async () => {
    const { ask, gateway, becomes, unmount } = await setUp();
    const stream = (await ask()).emit(1, STARTED, ...waitsFor(REFUND));
    await becomes("waiting");
    unmount();

    await vi.waitUntil(() => stream.closed);
    expect(gateway.received).toHaveLength(1);
  });

  test("is found again after a reload, and no settled tool runs again", async () => {
    const run = vi.fn();
    const { chat, gateway, becomes, texts } = await setUp({
      sessionId: "a&b",
      loadHistory: true,
      tools: [{ ...TOOL, run }],
    });
    // StrictMode mounts twice.
    const lookUps = [await gateway.next(), await gateway.next()];
    for (const lookUp of lookUps) lookUp.reply(200, { items: [{ id: "chat" }] });
    const items = [
      stored("q0", "user", "Before", { attachments: [PHOTO] }),
      stored("a0", "assistant", "Yes", { agent: "support", feedback: { rating: "up" } }),
      stored("q1", "user", "Refund it"),
      stored("a1", "assistant", "Half", { turn_id: "t1" }),
    ];
    for (const _ of lookUps) (await gateway.next()).reply(200, { items, live_turn_id: "t1" });
    for (const _ of lookUps) (await gateway.next()).reply(200, { items: [] });
    const stream = await gateway.next();
    stream.emit(1, STARTED, ...waitsFor(LOCATE), RESUMED, ...waitsFor(REFUND));
    // The tool's runner asks which calls are open, and so does the page.
    for (const _ of ["runner", "page"]) (await gateway.next()).reply(200, { calls: [REFUND] });
    await becomes("waiting");
    act(() => void chat().approve("c1"));

    expect((await gateway.next()).body).toEqual({ calls: [{ id: "c1", approve: true }] });
    expect([lookUps[0]?.line, stream.line]).toEqual(["GET /v1/chats?key=a%26b", "GET /v1/turns/t1/events"]);
    expect(texts()).toEqual(["Before", "Yes", "Refund it", ""]);
    expect(chat().messages.slice(0, 2)).toMatchObject([
      { attachments: [PHOTO] },
      { metadata: { agent: "support", feedback: { rating: "up" } } },
    ]);
    expect(run).not.toHaveBeenCalled();
  });
});

describe("a tool with `run`", () => {
  test("runs once, though its result must be sent again", async () => {
    const run = vi.fn(async () => "Kyoto");
    const { ask, retry, chat, gateway, becomes } = await setUp({ tools: [{ ...TOOL, run }], maxRetries: 0 });
    const stream = (await ask()).emit(1, STARTED, ...waitsFor(LOCATE));
    (await gateway.next()).reply(200, { calls: [LOCATE] });
    const lost = await gateway.next();
    expect([chat().status, chat().calls]).toEqual(["streaming", []]);
    lost.reply(503);
    await becomes("error");
    (await retry()).reply(200, { calls: [LOCATE] });
    const again = await gateway.next();
    again.reply(200);
    stream.emit(4, RESUMED, delta("Nice"), ended());
    await becomes("ready");

    expect(run.mock.calls).toEqual([[{ exact: true }, LOCATE]]);
    expect(again.body.calls).toEqual([{ id: "c2", result: "Kyoto", is_error: false }]);
  });

  test("tells the model what it throws", async () => {
    const { ask, gateway } = await setUp({
      tools: [{ ...TOOL, run: () => Promise.reject(new Error("No GPS")) }],
    });
    (await ask()).emit(1, STARTED, ...waitsFor(LOCATE));
    (await gateway.next()).reply(200, { calls: [LOCATE] });

    expect((await gateway.next()).body.calls).toEqual([{ id: "c2", result: "No GPS", is_error: true }]);
  });
});

describe("queued questions", () => {
  async function withQueue(...questions: string[]) {
    const scene = await setUp({ ifBusy: "queue" });
    const first = await scene.ask("One");
    for (const question of questions) act(() => void scene.chat().sendMessage(question));
    first.emit(1, STARTED, delta("1"));
    const queued = () => scene.chat().queued.map((message) => message.content);
    return { ...scene, first, queued };
  }

  test("are held in order, can be taken back, and are read when their time comes", async () => {
    const { first, gateway, chat, queued, shows } = await withQueue("Two", "Three");
    const two = await gateway.next();
    two.reply(202, { id: "t2" });
    (await gateway.next()).reply(202, { id: "t3" });
    expect(two.line).toBe("POST /v1/turns");
    expect(two.body).toMatchObject({ message: "Two", chat_id: "c1", if_busy: "queue", stream: false });
    expect(queued()).toEqual(["Two", "Three"]);

    act(() => void chat().cancelQueued(chat().queued[0]?.id ?? ""));
    expect((await gateway.next()).line).toBe("POST /v1/turns/t2/abort");
    first.emit(3, ended());
    const third = await gateway.next();
    third.emit(1, { ...STARTED, turn_id: "t3" }, delta("3"), ended());

    await shows("One", "1", "Three", "3");
    expect([third.line, queued()]).toEqual(["GET /v1/turns/t3/events", []]);
  });

  test("that the server will not hold are asked later, still in order", async () => {
    const { first, gateway, shows } = await withQueue("Two", "Three");
    (await gateway.next()).reply(429);
    first.emit(3, ended());
    (await gateway.next()).emit(1, STARTED, delta("2"), ended());
    (await gateway.next()).emit(1, STARTED, delta("3"), ended());

    await shows("One", "1", "Two", "2", "Three", "3");
    expect(gateway.received.slice(2).map(({ body }) => body.message)).toEqual(["Two", "Three"]);
  });

  test("go on after a stop, and end with their page", async () => {
    const { gateway, chat, unmount } = await withQueue("Two", "Three");
    (await gateway.next()).reply(202, { id: "t2" });
    (await gateway.next()).reply(202, { id: "t3" });
    act(() => chat().abortRequest());
    (await gateway.next()).reply(200);
    expect((await gateway.next()).line).toBe("GET /v1/turns/t2/events");
    unmount();

    const lines = [(await gateway.next()).line, (await gateway.next()).line];
    expect(lines.sort()).toEqual(["POST /v1/turns/t2/abort", "POST /v1/turns/t3/abort"]);
  });
});

test("rates an answer, takes the rating back, and undoes the answer's changes", async () => {
  const { ask, chat, gateway, becomes } = await setUp();
  (await ask()).emit(1, STARTED, delta("Done"), ended());
  await becomes("ready");
  const id = chat().messages[1]?.id ?? "";
  const feedback = () => chat().messages[1]?.metadata?.feedback;

  void chat().rate(id, "down", "Wrong note");
  (await gateway.next()).reply(200);
  await waitFor(() => expect(feedback()).toEqual({ rating: "down", comment: "Wrong note" }));
  void chat().rate(id, null);
  (await gateway.next()).reply(204);
  await waitFor(() => expect(feedback()).toBeUndefined());
  const undone = chat().undo(id);
  (await gateway.next()).reply(200, { restored: ["a.md"], skipped: [] });

  expect((await undone).restored).toEqual(["a.md"]);
  expect(gateway.received.slice(1).map(({ line }) => line)).toEqual([
    "PUT /v1/messages/a1/feedback",
    "DELETE /v1/messages/a1/feedback",
    "POST /v1/turns/t1/undo",
  ]);
  await expect(chat().undo("unknown")).rejects.toThrow("no such stored answer");
});
