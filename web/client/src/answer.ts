/** Folds a turn's events, or its stored messages, into the one shape that a page shows. */

import type { Chunk } from "./chunks.ts";
import type { Compaction, Failure, Memory, Source, StoredMessage, ToolResult, Usage } from "./types.ts";

export interface ToolUse {
  id: string;
  name: string;
  arguments: unknown;
  result?: ToolResult;
}

export interface Round {
  thought: string;
  text: string;
  tools: ToolUse[];
}

export interface Answer {
  status: "live" | "done" | "aborted" | "failed";
  rounds: Round[];
  turnId?: string;
  chatId?: string;
  questionId?: string;
  messageId?: string;
  model?: string;
  /** Why the answer ended. `length`, `content_filter` and `max_rounds` mean that it was cut off. */
  finishReason?: string;
  usage?: Usage;
  memory?: Memory;
  compaction?: Compaction;
  error?: Failure;
}

export const NO_ANSWER_YET: Answer = { status: "live", rounds: [] };

const EMPTY_ROUND: Round = { thought: "", text: "", tools: [] };

/** Returns a new answer. Rounds that the chunk leaves alone keep their identity. */
export function applyChunk(answer: Answer, chunk: Chunk): Answer {
  switch (chunk.type) {
    case "turn_started": {
      const { turn_id: turnId, chat_id: chatId, user_message_id: questionId, model } = chunk;
      return { ...answer, turnId, chatId, questionId, model };
    }
    case "thought_delta":
      return withText(answer, "thought", chunk.text);
    case "answer_delta":
      return withText(answer, "text", chunk.text);
    case "text":
      return withText(answer, "text", chunk.content);
    case "tool_call_start":
      return withTool(answer, chunk.round, { id: chunk.id, name: chunk.name, arguments: chunk.arguments });
    case "tool_call_result": {
      const { content, is_error, duration_ms, sources } = chunk;
      const result = { content, is_error, duration_ms, sources };
      return { ...answer, rounds: withResult(answer.rounds, chunk.id, result) };
    }
    case "memory_compacted":
      return { ...answer, compaction: chunk };
    case "reset":
      return { ...answer, rounds: roundsOf(chunk.messages) };
    case "turn_done":
    case "aborted": {
      const { message_id: messageId, usage, memory, finish_reason } = chunk.result;
      const status = chunk.type === "aborted" ? "aborted" : "done";
      return {
        ...answer,
        status,
        messageId,
        usage,
        memory: memory ?? undefined,
        finishReason: finish_reason ?? undefined,
      };
    }
    case "error": {
      const { code, message, retryable } = chunk;
      return { ...answer, status: "failed", finishReason: "error", error: { code, message, retryable } };
    }
    default:
      return answer;
  }
}

/** The answer that one stored session holds. */
export function storedAnswer(messages: StoredMessage[]): Answer {
  const [first, last] = [messages[0], messages.at(-1)];
  const usages = messages.flatMap((message) => message.metadata.token_usage ?? []);
  return {
    status: last?.status ?? "done",
    rounds: roundsOf(messages),
    turnId: first?.turn_id ?? undefined,
    questionId: first?.parent_id ?? undefined,
    messageId: last?.id,
    model: first?.model_id ?? undefined,
    finishReason: last?.metadata.finish_reason ?? undefined,
    usage: usages.length ? usages.reduce(addUsage) : undefined,
    compaction: last?.metadata.compaction,
    error: last?.error ?? undefined,
  };
}

export function answerText(answer: Answer): string {
  return answer.rounds.map((round) => round.text).join("");
}

export function answerSources(answer: Answer): Source[] {
  return answer.rounds.flatMap((round) => round.tools.flatMap((tool) => tool.result?.sources ?? []));
}

function withText(answer: Answer, field: "thought" | "text", text: string): Answer {
  const last = answer.rounds.at(-1);
  // Tools end a round, so text after them belongs to the next.
  const rounds = last && !last.tools.length ? answer.rounds.slice(0, -1) : answer.rounds;
  const round = answer.rounds[rounds.length] ?? EMPTY_ROUND;
  return { ...answer, rounds: [...rounds, { ...round, [field]: round[field] + text }] };
}

function withTool(answer: Answer, roundNumber: number, tool: ToolUse): Answer {
  const rounds = answer.rounds.length < roundNumber ? [...answer.rounds, EMPTY_ROUND] : answer.rounds;
  const round = rounds.at(-1) ?? EMPTY_ROUND;
  // A worker that takes over announces again the calls that its `reset` already listed.
  if (round.tools.some(({ id }) => id === tool.id)) return answer;
  return { ...answer, rounds: [...rounds.slice(0, -1), { ...round, tools: [...round.tools, tool] }] };
}

function withResult(rounds: Round[], id: string | null, result: ToolResult): Round[] {
  const round = rounds.at(-1);
  if (!round) return rounds;
  const tools = round.tools.map((tool) => (tool.id === id ? { ...tool, result } : tool));
  return [...rounds.slice(0, -1), { ...round, tools }];
}

function roundsOf(messages: StoredMessage[]): Round[] {
  let rounds: Round[] = [];
  for (const message of messages) {
    if (message.role === "tool") {
      rounds = withResult(rounds, message.tool_call_id, {
        content: message.content,
        is_error: message.metadata.is_error ?? false,
        duration_ms: message.metadata.performance?.response_time_ms,
        sources: message.sources ?? [],
      });
    } else {
      const calls = message.tool_calls ?? [];
      const tools = calls.map((call) => ({ id: call.id, name: call.function, arguments: call.arguments }));
      rounds.push({ thought: message.reasoning ?? "", text: message.content, tools });
    }
  }
  return rounds;
}

function addUsage(a: Usage, b: Usage): Usage {
  return {
    prompt_tokens: a.prompt_tokens + b.prompt_tokens,
    completion_tokens: a.completion_tokens + b.completion_tokens,
    total_tokens: a.total_tokens + b.total_tokens,
    cost: a.cost == null && b.cost == null ? null : (a.cost ?? 0) + (b.cost ?? 0),
    estimated: a.estimated || b.estimated,
  };
}
