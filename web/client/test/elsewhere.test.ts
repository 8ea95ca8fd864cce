/** A conversation's queue and open calls, which a reload, another tab or a refusal may change. */

import { describe, expect, onTestFinished, test, vi } from "vitest";
import { type ChatOptions, Conversation } from "../src/index.ts";
import { delta, ended, STARTED, startGateway } from "./gateway.ts";

const MESSAGES = "GET /v1/chats/c1/messages?limit=200";
const HELD = "GET /v1/chats/c1/held-turns";
const TURN = "GET /v1/turns/t1";
const QUEUE = { ifBusy: "queue" } as const;
const FULL = { error: { code: "queue_full", message: "The queue is full." } };

const call = (id: string) => ({ id, name: "refund", arguments: {}, needs: "approval" });
const waitsFor = (...ids: string[]) => ({ type: "turn_waiting", calls: ids.map(call), expires_at: "2030" });
const held = (turns: Record<string, string>) => ({
  items: Object.entries(turns).map(([id, message]) => ({ id, message, attachments: [] })),
});
const path = (liveTurnId: string | null, ...questions: string[]) => ({
  items: questions.map((id) => ({ id, session_id: id, role: "user", content: id, metadata: {} })),
  live_turn_id: liveTurnId,
});

async function open(options: ChatOptions<object> = {}) {
  const gateway = await startGateway();
  const unsent: string[] = [];
  const chat = new Conversation(gateway.url, {
    chatId: "c1",
    retryDelayMs: 1,
    onUnsent: ({ content }) => unsent.push(content),
    ...options,
  });
  onTestFinished(() => chat.detach());
  const next = async (line: string) => {
    const request = await gateway.next();
    expect(request.line).toBe(line);
    return request;
  };
  return {
    ...{ gateway, chat, unsent, next },
    queued: () => chat.snapshot().queued.map(({ content, turnId }) => [content, turnId]),
    texts: () => chat.snapshot().messages.map(({ content }) => content),
    calls: () => chat.snapshot().calls.map(({ id }) => id),
  };
}

/** A chat whose first answer is under way. */
async function answering(options?: ChatOptions<object>) {
  const scene = await open(options);
  void scene.chat.sendMessage("One");
  const stream = (await scene.gateway.next()).emit(1, STARTED, delta("1"));
  await expect.poll(scene.texts).toEqual(["One", "1"]);
  const queue = async (text: string, id: string) => {
    const sent = scene.chat.sendMessage(text, QUEUE);
    (await scene.next("POST /v1/turns")).reply(202, { id });
    await sent;
  };
  return { ...scene, stream, queue };
}

describe("the queue", () => {
  test("is found again after a reload, where a question can be taken back", async () => {
    const { chat, next, queued, unsent, texts } = await open();
    void chat.load();
    (await next(MESSAGES)).reply(200, path("t1", "One"));
    (await next(HELD)).reply(200, held({ t2: "Two", t3: "Three" }));
    const stream = await next("GET /v1/turns/t1/events");
    expect(queued()).toEqual([
      ["Two", "t2"],
      ["Three", "t3"],
    ]);

    const cancelled = chat.cancelQueued(chat.snapshot().queued[0]?.id ?? "");
    (await next("POST /v1/turns/t2/abort")).reply(200, { result: { message_id: null } });
    await cancelled;
    expect([queued(), unsent]).toEqual([[["Three", "t3"]], ["Two"]]);

    stream.emit(1, STARTED, ended());
    (await next(MESSAGES)).reply(200, path("t3", "One", "Three"));
    (await next(HELD)).reply(200, held({}));
    await next("GET /v1/turns/t3/events");
    expect([queued(), texts()]).toEqual([[], ["One", "Three"]]);
  });

  test("follows another tab, and skips no turn that has left it by starting", async () => {
    const { chat, next, queue, queued, stream, texts } = await answering();
    await queue("Two", "t2");
    const refreshed = chat.refresh();
    (await next(HELD)).reply(200, held({ t3: "Three" }));
    await refreshed;
    expect(queued()).toEqual([["Three", "t3"]]);

    stream.emit(3, ended());
    (await next(MESSAGES)).reply(200, path("t2", "One", "Two"));
    (await next(HELD)).reply(200, held({ t3: "Three" }));
    await next("GET /v1/turns/t2/events");
    expect([queued(), texts()]).toEqual([[["Three", "t3"]], ["One", "Two"]]);
  });

  test("is read again if a question joined it during the read", async () => {
    const { chat, next, queue, queued } = await answering();
    const refreshed = chat.refresh();
    const early = await next(HELD);
    await queue("Two", "t2");
    const [mine] = chat.snapshot().queued;
    early.reply(200, held({}));
    (await next(HELD)).reply(200, held({ t2: "Two" }));
    await refreshed;
    expect([queued(), chat.snapshot().queued[0]?.id]).toEqual([[["Two", "t2"]], mine?.id]);
  });

  test("that could not be read after a turn is read by `retry`", async () => {
    const { chat, next, queue, queued, stream } = await answering({ maxRetries: 0 });
    await queue("Two", "t2");
    void chat.refresh();
    (await next(HELD)).reply(200, held({ t2: "Two", t3: "Three" }));
    await expect.poll(queued).toHaveLength(2);
    stream.emit(3, ended());
    (await next(MESSAGES)).reply(503);
    await expect.poll(() => chat.snapshot().status).toBe("error");

    const retried = chat.retry();
    (await next(MESSAGES)).reply(200, path(null, "One", "Two", "Three"));
    await retried;
    expect(chat.snapshot()).toMatchObject({ status: "ready", queued: [] });
  });

  test("hands back a question that is refused, and holds the next", async () => {
    const { chat, next, queued, unsent } = await answering();
    const sent = ["Two", "Three"].map((text) => chat.sendMessage(text, QUEUE));
    expect(queued()).toEqual([
      ["Two", undefined],
      ["Three", undefined],
    ]);
    (await next("POST /v1/turns")).reply(429, FULL);
    (await next("POST /v1/turns")).reply(202, { id: "t3" });
    await Promise.all(sent);

    expect([queued(), unsent]).toEqual([[["Three", "t3"]], ["Two"]]);
    expect(chat.snapshot()).toMatchObject({ status: "streaming", error: { message: FULL.error.message } });
  });

  test("keeps a question whose turn could not be ended, and does not hand back one that had started", async () => {
    const { chat, next, queue, queued, unsent } = await answering();
    await queue("Two", "t2");
    const cancel = async (status: number, reply: object) => {
      const cancelled = chat.cancelQueued(chat.snapshot().queued[0]?.id ?? "");
      (await next("POST /v1/turns/t2/abort")).reply(status, reply);
      await cancelled;
      return chat.snapshot().error?.message;
    };

    expect(await cancel(401, { error: { message: "Sign in." } })).toBe("Sign in.");
    expect(queued()).toEqual([["Two", "t2"]]);
    expect(await cancel(200, { result: { message_id: "a2" } })).toContain("had already been sent");
    expect([queued(), unsent]).toEqual([[], []]);
  });

  test("still sends its questions after `detach`, or else hands them back", async () => {
    const { chat, next, queued, unsent } = await answering();
    for (const text of ["Two", "Three"]) void chat.sendMessage(text, QUEUE);
    const detached = chat.detach();
    (await next("POST /v1/turns")).reply(202, { id: "t2" });
    (await next("POST /v1/turns")).reply(429, FULL);
    await detached;
    expect([queued(), unsent]).toEqual([[], ["Three"]]);
  });
});

describe("an open call", () => {
  test("goes once another tab has settled it", async () => {
    const { chat, next, stream, calls } = await answering();
    stream.emit(3, waitsFor("a", "b"));
    await expect.poll(calls).toEqual(["a", "b"]);
    const refreshed = chat.refresh();
    (await next(TURN)).reply(200, { calls: [call("b")] });
    (await next(HELD)).reply(200, held({}));
    await refreshed;
    expect([calls(), chat.snapshot().status]).toEqual([["b"], "waiting"]);
  });

  test("that was settled before a reload does not stay on show", async () => {
    const { chat, next, calls } = await open();
    void chat.load();
    (await next(MESSAGES)).reply(200, path("t1", "One"));
    (await next(HELD)).reply(200, held({}));
    (await next("GET /v1/turns/t1/events")).emit(1, STARTED, waitsFor("a", "b"));
    (await next(TURN)).reply(200, { calls: [call("b")] });
    await expect.poll(calls).toEqual(["b"]);
  });

  test("is not taken for settled on the word of a reply that is older than it", async () => {
    const { chat, next, stream, calls } = await answering();
    stream.emit(3, waitsFor("a"));
    await expect.poll(calls).toEqual(["a"]);
    const refreshed = chat.refresh();
    const early = await next(TURN);
    stream.emit(4, { type: "turn_resumed" }, waitsFor("a", "b"));
    await vi.waitUntil(() => calls().length === 2);
    early.reply(200, { calls: null });
    (await next(HELD)).reply(200, held({}));
    await refreshed;
    expect(calls()).toEqual(["a", "b"]);
  });

  test("is decided with the options given, and says whether the server took that", async () => {
    const { chat, next, stream, calls } = await answering();
    stream.emit(3, waitsFor("a"));
    await expect.poll(calls).toEqual(["a"]);
    const approved = chat.approve("a", { maxRetries: 0 });
    (await next("POST /v1/turns/t1/resume")).reply(503);
    expect([await approved, calls()]).toEqual([false, ["a"]]);

    const denied = chat.deny("a");
    (await next("POST /v1/turns/t1/resume")).reply(200);
    expect([await denied, calls(), chat.snapshot().error]).toEqual([true, [], null]);
  });
});
