// @vitest-environment jsdom

import { act, cleanup, renderHook, waitFor } from "@testing-library/react";
import { StrictMode, useEffect, useRef } from "react";
import { afterEach, describe, expect, test, vi } from "vitest";
import { useChat } from "../src/useChat.ts";
import { delta, ended, STARTED, startGateway } from "./gateway.ts";
import { setUp } from "./setUp.ts";

afterEach(cleanup);

function useGreeting(url: string) {
  const chat = useChat(url);
  const sent = useRef(false);
  useEffect(() => {
    if (!sent.current) void chat.sendMessage("Hi");
    sent.current = true;
  });
  return chat;
}

describe("sending", () => {
  test("streams an answer, and reports each status once", async () => {
    const onStatusChange = vi.fn();
    const { ask, chat, becomes, texts } = await setUp({
      onStatusChange,
      sessionId: "s",
      headers: { Authorization: "Bearer k" },
      metadata: { page: "home" },
    });
    const request = await ask("Hi", { model: "other", headers: { "X-Trace": "1" } });
    request.emit(1, STARTED, delta("Hel"), delta("lo"), ended());
    await becomes("ready");

    expect(request.line).toBe("POST /api/chat");
    expect(request.headers).toMatchObject({ authorization: "Bearer k", "x-trace": "1" });
    expect(request.body).toMatchObject({
      message: "Hi",
      sessionId: "s",
      model: "other",
      metadata: { page: "home" },
    });
    expect(texts()).toEqual(["Hi", "Hello"]);
    expect(chat().messages[1]?.metadata).toMatchObject({ status: "done", usage: { total_tokens: 7 } });
    expect(onStatusChange.mock.calls.flat()).toEqual(["submitted", "streaming", "ready"]);
  });

  test("sends a bounded history, then reads the turn's own events", async () => {
    const { ask, chat, gateway, becomes, texts } = await setUp({
      sendFullHistory: true,
      maxHistoryLength: 2,
    });
    act(() =>
      chat().setMessages([
        { id: "1", role: "user", content: "One" },
        { id: "2", role: "assistant", content: "Two" },
      ]),
    );
    const request = await ask("Three");
    expect(request.body.messages).toMatchObject([{ content: "Two" }, { content: "Three" }]);
    request.emit(1, { type: "annotation", data: { turn_id: "t1" } }, { type: "text", content: "Four" });

    const events = await gateway.next();
    expect(events.line).toBe("GET /v1/turns/t1/events");
    events.emit(1, STARTED, delta("Four"), ended());
    await becomes("ready");
    expect(texts()).toEqual(["One", "Two", "Three", "Four"]);
  });

  test("a message sent on mount survives StrictMode", async () => {
    const gateway = await startGateway();
    const { result } = renderHook(() => useGreeting(`${gateway.url}/api/chat`), { wrapper: StrictMode });
    const request = await gateway.next();
    request.emit(1, STARTED, delta("Hello"), ended());
    await waitFor(() => expect(result.current.messages[1]?.content).toBe("Hello"));
    expect(request.line).toBe("POST /api/chat");
  });
});

describe("chunks", () => {
  test("a character split across chunks survives", async () => {
    const { ask, shows } = await setUp();
    const bytes = Buffer.from(`data: ${JSON.stringify(delta("河🌊"))}\n\n`);
    const middle = bytes.indexOf("🌊") + 2;
    const request = await ask();
    request.emit(1, STARTED, delta("A")).write(bytes.subarray(0, middle));
    await shows("Hi", "A");
    request.write(bytes.subarray(middle));
    await shows("Hi", "A河🌊");
  });

  test("a bad chunk is reported and the stream goes on", async () => {
    const onChunkError = vi.fn();
    const { ask, becomes, texts } = await setUp({ onChunkError });
    (await ask())
      .emit(1, STARTED, delta("A"), { type: "answer_delta" }, { type: "from_the_future" })
      .write("data: {oops\n\n")
      .emit(5, delta("B"), ended());
    await becomes("ready");
    expect(texts()).toEqual(["Hi", "AB"]);
    expect(onChunkError.mock.calls.map(([error]) => error.code)).toEqual(["PARSE", "PARSE"]);
  });

  test("parseChunk reads another format", async () => {
    const { ask, becomes, chat } = await setUp({
      parseChunk: (data) =>
        data.startsWith("#") ? { type: "annotation", data: { page: data } } : { type: "text", content: data },
    });
    (await ask()).write("data: A\n\ndata: #2\n\ndata: B\n\ndata: [DONE]\n\n");
    await becomes("ready");
    expect(chat().messages[1]).toMatchObject({ content: "AB", metadata: { page: "#2", status: "done" } });
  });
});

describe("a lost connection", () => {
  test("resumes behind the last whole event, more often than maxRetries while events come", async () => {
    const { ask, gateway, becomes, texts } = await setUp({ maxRetries: 1 });
    let request = (await ask()).emit(0, STARTED);
    for (const n of [1, 2, 3]) {
      request
        .emit(n, delta(`${n}`))
        .write(`id: ${n + 1}\ndata: {"type":"answer_`)
        .drop();
      request = await gateway.next();
      expect(request.line).toBe(`GET /v1/turns/t1/events?after=${n}`);
    }
    request.emit(4, ended());
    await becomes("ready");
    expect(texts()).toEqual(["Hi", "123"]);
  });

  test("a clean end without a last event is not success", async () => {
    const { ask, gateway } = await setUp();
    (await ask()).emit(1, STARTED, delta("A")).response.end();
    expect((await gateway.next()).line).toBe("GET /v1/turns/t1/events?after=2");
  });

  test("before the turn is named, the request is repeated under one key", async () => {
    const { ask, gateway, becomes, chat, retry } = await setUp({ maxRetries: 2 });
    (await ask()).drop();
    (await gateway.next()).reply(502);
    (await gateway.next()).drop();
    await becomes("error");
    expect(chat().error?.code).toBe("NETWORK");
    await retry();
    const keys = gateway.received.map((request) => request.headers["idempotency-key"]);
    expect(keys).toEqual(Array(4).fill(keys[0]));
    expect(keys[0]).toHaveLength(32);
  });

  test("silence is a timeout, and retry goes on from there", async () => {
    const { ask, becomes, chat, retry, rerender, texts } = await setUp({ timeoutMs: 300, maxRetries: 0 });
    (await ask()).emit(1, STARTED, delta("A"));
    await becomes("error");
    expect(chat().error?.code).toBe("TIMEOUT");

    rerender({ headers: { Authorization: "Bearer renewed" } });
    const resumed = await retry();
    expect([resumed.line, resumed.headers.authorization]).toEqual([
      "GET /v1/turns/t1/events?after=2",
      "Bearer renewed",
    ]);
    resumed.emit(3, delta("B"), ended());
    await becomes("ready");
    expect([texts(), chat().error]).toEqual([["Hi", "AB"], null]);
  });
});

describe("failures", () => {
  test.each([401, 409, 429])("a %i shows the server's message and is not repeated", async (status) => {
    const { ask, becomes, chat, gateway, retry, texts } = await setUp();
    (await ask()).reply(status, { error: { code: "no", message: "Not now." } });
    await becomes("error");
    expect(chat().error).toMatchObject({
      code: "HTTP",
      message: "Not now.",
      details: { status, code: "no" },
    });
    expect(gateway.received).toHaveLength(1);

    (await retry()).emit(1, STARTED, delta("A"), ended());
    await becomes("ready");
    expect(texts()).toEqual(["Hi", "A"]);
  });

  test("retry after a failed turn regenerates its answer", async () => {
    const { ask, becomes, chat, retry, texts } = await setUp();
    (await ask()).emit(1, STARTED, delta("A"), { type: "error", code: "model_error", message: "It broke." });
    await becomes("error");
    expect(chat().error).toMatchObject({ message: "It broke.", details: { code: "model_error" } });

    const request = await retry();
    expect(request.line).toBe("POST /v1/messages/q1/regenerate");
    request.emit(1, STARTED, delta("B"), ended());
    await becomes("ready");
    expect(texts()).toEqual(["Hi", "B"]);
  });

  test("an answer stays until the turn that replaces it has started", async () => {
    const { ask, becomes, retry, texts } = await setUp({ maxRetries: 0 });
    (await ask()).emit(1, STARTED, delta("A"), ended());
    await becomes("ready");
    for (const status of [429, 503]) {
      (await retry()).reply(status);
      await becomes("error");
      expect(texts()).toEqual(["Hi", "A"]);
    }
    (await retry()).emit(1, STARTED, delta("B"), ended());
    await becomes("ready");
    expect(texts()).toEqual(["Hi", "B"]);
  });

  test("an answer that is no stream is a parse error", async () => {
    const { ask, becomes, chat } = await setUp();
    (await ask()).reply(200);
    await becomes("error");
    expect(chat().error?.code).toBe("PARSE");
  });

  test("a turn that someone else stopped is an abort", async () => {
    const { ask, becomes, chat } = await setUp();
    (await ask()).emit(1, STARTED, ended("aborted"));
    await becomes("error");
    expect(chat().error?.code).toBe("ABORT");
  });
});

describe("stopping", () => {
  test("is no error, keeps the text, and ends with what was stored", async () => {
    const { ask, chat, gateway, shows } = await setUp();
    const request = (await ask()).emit(1, STARTED, delta("A"));
    await shows("Hi", "A");
    act(() => chat().abortRequest());
    expect(chat().status).toBe("ready");

    const abort = await gateway.next();
    expect([abort.line, abort.body]).toEqual(["POST /v1/turns/t1/abort", { keep: true }]);
    abort.reply(200);
    request.emit(3, delta("B"), ended("aborted"));
    await shows("Hi", "AB");
    expect(chat()).toMatchObject({ status: "ready", error: null });
  });

  test("before the turn is named it waits for the name, and the next message waits for it", async () => {
    const { ask, chat, gateway } = await setUp();
    const request = await ask();
    act(() => void chat().sendMessage("Next"));
    request.emit(1, STARTED);

    const abort = await gateway.next();
    expect([abort.line, abort.body]).toEqual(["POST /v1/turns/t1/abort", { keep: false }]);
    abort.reply(200);
    expect((await gateway.next()).body.message).toBe("Next");
  });

  test("between attempts it posts no more, and the next message leaves at once", async () => {
    const onConnectionLost = vi.fn();
    const { ask } = await setUp({ retryDelayMs: 20_000, onConnectionLost });
    (await ask()).reply(503);
    await waitFor(() => expect(onConnectionLost).toHaveBeenCalled());
    expect((await ask("Next")).body.message).toBe("Next");
  });

  test("a request that fails after it is not repeated", async () => {
    const { ask, chat, gateway } = await setUp();
    const request = await ask();
    act(() => void chat().sendMessage("Next"));
    request.reply(503);
    expect((await gateway.next()).body.message).toBe("Next");
  });

  test("a request that still waits for its token never leaves", async () => {
    let renew = () => {};
    const token = new Promise<Record<string, string>>((resolve) => {
      renew = () => resolve({});
    });
    const headers = vi.fn(() => token);
    const { chat, gateway } = await setUp({ headers });
    act(() => void chat().sendMessage("Hi"));
    await waitFor(() => expect(headers).toHaveBeenCalled());
    act(() => void chat().sendMessage("Next"));
    renew();
    expect((await gateway.next()).body.message).toBe("Next");
  });

  test("unmounting ends the turn and the request", async () => {
    const { ask, gateway, shows, unmount } = await setUp();
    const request = (await ask()).emit(1, STARTED, delta("A"));
    await shows("Hi", "A");
    unmount();
    const abort = await gateway.next();
    expect(abort.line).toBe("POST /v1/turns/t1/abort");
    abort.reply(200);
    await vi.waitUntil(() => request.closed);
  });
});

describe("sessions", () => {
  test("a new sessionId clears the list, and the old answer stays out of it", async () => {
    const { ask, gateway, rerender, shows, texts } = await setUp({ sessionId: "a" });
    const request = (await ask()).emit(1, STARTED, delta("A"));
    await shows("Hi", "A");
    rerender({ sessionId: "b" });
    expect(texts()).toEqual([]);

    request.emit(3, delta("late"), ended("aborted"));
    (await gateway.next()).reply(200);
    await vi.waitUntil(() => request.closed);
    expect((await ask("New")).body.sessionId).toBe("b");
    expect(texts()).toEqual(["New"]);
  });

  test("setMessages, clearMessages and resetConversation", async () => {
    const { chat, rerender, texts } = await setUp({ sessionId: "a" });
    act(() => chat().setMessages([{ id: "1", role: "user", content: "Old" }], "b"));
    rerender({ sessionId: "b" });
    expect([texts(), chat().sessionId]).toEqual([["Old"], "b"]);
    act(() => chat().clearMessages());
    expect([texts(), chat().sessionId]).toEqual([[], "b"]);
    act(() => chat().resetConversation());
    expect(chat().sessionId).toMatch(/^[0-9a-f]{32}$/);
  });
});
