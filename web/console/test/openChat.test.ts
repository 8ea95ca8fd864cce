// @vitest-environment jsdom

import { cleanup, renderHook, waitFor } from "@testing-library/react";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { STARTED } from "../../client/test/gateway.ts";
import type { Bubble } from "../src/chat/bubbles.ts";
import { changeDraft, NO_QUESTION, useDraft } from "../src/chat/drafts.ts";
import { OpenChat } from "../src/chat/OpenChat.ts";
import { connectGateway } from "./gateway.ts";

afterEach(cleanup);

const refusal = (message: string) => ({ error: { code: "refused", message } });

async function ask(maxRetries = 0) {
  const gateway = await connectGateway(20_000, maxRetries);
  const chat = new OpenChat("c1");
  onTestFinished(() => chat.close());
  changeDraft(chat, NO_QUESTION);
  const { result } = renderHook(() => useDraft(chat));
  chat.ask({ text: "Hi", attachments: [] });
  return {
    gateway,
    posts: () => gateway.received.filter(({ line }) => line.startsWith("POST")),
    chat,
    request: await gateway.next(),
    drafts: (text: string) => waitFor(() => expect(result.current.text).toBe(text)),
    becomes: (state: object) => waitFor(() => expect(chat.snapshot()).toMatchObject(state)),
  };
}

test.each([
  ["reconnecting", 1],
  ["lost", 0],
])("Stop while %s frees the input, and the question is not sent again", async (live, maxRetries) => {
  const { posts, chat, request, drafts, becomes } = await ask(maxRetries);
  request.reply(503, refusal("No database."));
  await becomes({ live, hindrance: "No database." });
  chat.stop();
  chat.reconnect();
  await drafts("Hi");
  expect(chat.snapshot()).toMatchObject({ live: null, bubbles: [] });
  expect(posts()).toHaveLength(1);
});

test("Stop does not wait for a slow gateway, and ends the turn that it then starts", async () => {
  const { posts, chat, request } = await ask();
  chat.stop();
  expect(chat.snapshot().live).toBe(null);
  request.emit(1, STARTED);
  const abort = await vi.waitUntil(() => posts()[1]);
  expect(abort.line).toBe("POST /v1/turns/t1/abort");
  await chat.close();
  abort.reply(200);
});

test("leaving returns an unsent question to the draft", async () => {
  const { chat, request, drafts, becomes } = await ask(1);
  request.drop();
  await becomes({ live: "reconnecting", hindrance: undefined });
  await chat.close();
  await drafts("Hi");
});

test("leaving lets a question that is on its way be answered", async () => {
  const { gateway, chat, request, drafts } = await ask();
  const closed = chat.close();
  request.emit(1, STARTED);
  await closed;
  await waitFor(() => expect(request.closed).toBe(true));
  await drafts("");
  expect(gateway.received).toHaveLength(1);
});

test("a refusal to resume gives its reason", async () => {
  const { gateway, chat, request, becomes } = await ask();
  request.emit(1, STARTED).drop();
  await becomes({ live: "lost" });
  chat.reconnect();
  (await gateway.next()).reply(401, refusal("The key is revoked."));
  await becomes({ live: "lost", hindrance: "The key is revoked." });
});

test("an edit goes to the agent that first got its question, unless the user has picked another", () => {
  const exchange = (id: string, agent: string): Bubble[] => [
    { kind: "question", id, text: "Hi", attachments: [] },
    { kind: "answer", answer: { status: "done", rounds: [], agent: "billing", firstAgent: agent } },
  ];
  const chat = new (class extends OpenChat {
    show = (bubbles: Bubble[]) => this.set({ bubbles });
  })("c1");
  chat.show([...exchange("q1", "desk"), ...exchange("q2", "billing")]);
  expect([chat.agentForEdit("q1"), chat.agentForEdit("q2")]).toEqual(["desk", "billing"]);
  chat.pickAgent("sales");
  expect(chat.agentForEdit("q1")).toBe("sales");
});
