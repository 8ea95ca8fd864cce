import { expect, test } from "vitest";
import {
  answerText,
  applyChunk,
  type Chunk,
  NO_ANSWER_YET,
  parseChunk,
  type StoredMessage,
  storedAnswer,
  type Usage,
} from "../src/index.ts";

const stored = (fields: Partial<StoredMessage>) =>
  ({ role: "assistant", content: "", status: "done", metadata: {}, ...fields }) as StoredMessage;
const usage = (total: number) => ({
  token_usage: { prompt_tokens: total - 1, completion_tokens: 1, total_tokens: total } as Usage,
});
const call = (round: number): Chunk => ({
  type: "tool_call_start",
  id: `c${round}`,
  name: "search",
  arguments: {},
  round,
});
const result = (round: number, content: string): Chunk => ({
  type: "tool_call_result",
  id: `c${round}`,
  name: "search",
  content,
  is_error: false,
  duration_ms: 0,
  was_run: true,
  sources: [],
});
const fold = (...chunks: Chunk[]) => chunks.reduce(applyChunk, NO_ANSWER_YET);

const calls = (id: string) => [{ id, function: "search", arguments: {} }];
const MESSAGES = [
  stored({ reasoning: "Hm.", content: "Looking. ", tool_calls: calls("c1"), metadata: usage(10) }),
  stored({ role: "tool", tool_call_id: "c1", content: "first" }),
  stored({ tool_calls: calls("c2"), metadata: usage(20) }),
  stored({ role: "tool", tool_call_id: "c2", content: "second" }),
  stored({ content: "Found.", metadata: usage(30) }),
];

test("events and stored messages give the same rounds", () => {
  const live = fold(
    { type: "thought_delta", text: "Hm." },
    { type: "answer_delta", text: "Looking. " },
    call(1),
    result(1, "first"),
    call(2),
    result(2, "second"),
    { type: "answer_delta", text: "Found." },
  );
  expect(live.rounds).toEqual(storedAnswer(MESSAGES).rounds);
  expect(live.rounds.map((round) => round.tools[0]?.result?.content)).toEqual(["first", "second", undefined]);
});

test("a stored answer's usage is the sum of its rounds", () => {
  expect(storedAnswer(MESSAGES).usage).toMatchObject({ prompt_tokens: 57, total_tokens: 60, cost: null });
});

test("an answer tells why it ended, live and stored", () => {
  const end = { finish_reason: "length" };
  expect(fold({ type: "turn_done", result: end } as Chunk).finishReason).toBe("length");
  expect(storedAnswer([...MESSAGES, stored({ metadata: end })]).finishReason).toBe("length");
});

test("a reset replaces the text, and deltas go on from it", () => {
  const answer = fold(
    { type: "answer_delta", text: "Lost words" },
    { type: "reset", messages: [stored({ content: "New" })] },
    { type: "answer_delta", text: " start" },
  );
  expect([answerText(answer), answer.rounds.length]).toEqual(["New start", 1]);
});

test("a call that is announced again after a reset is listed once", () => {
  const answer = fold({ type: "reset", messages: MESSAGES.slice(0, 1) }, call(1), result(1, "first"));
  expect(answer.rounds).toEqual(storedAnswer(MESSAGES.slice(0, 2)).rounds);
});

test("an answer tells how many old messages the model lacked, live and when it is loaded", () => {
  const chunk = parseChunk('{"type": "history_truncated", "messages": 4}') as Chunk;
  expect(applyChunk(NO_ANSWER_YET, chunk).messagesLeftOut).toBe(4);
  expect(storedAnswer([stored({ metadata: { messages_left_out: 4 } })]).messagesLeftOut).toBe(4);
});
