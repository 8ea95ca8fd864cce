/** Folds a turn's events, or its stored messages, into the one shape that a page shows. */

import type { Chunk } from "./chunks.ts";
import type {
  Compaction,
  Failure,
  Feedback,
  Memory,
  OpenCall,
  Source,
  StoredMessage,
  ToolResult,
  Usage,
} from "./types.ts";

export interface ToolUse {
  id: string;
  name: string;
  arguments: unknown;
  result?: ToolResult;
  /** For a call to a sub-agent, that agent's turn, which `Turn.follow` reads. */
  turnId?: string | undefined;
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
  /** The agent that speaks now, or spoke last. */
  agent?: string;
  /** The agent that began the answer. After a handoff it is not `agent`. */
  firstAgent?: string;
  /** The version of `agent`, once the answer has ended. */
  agentVersion?: number;
  /** Set while the turn waits, which leaves its status `live`. */
  waiting?: { calls: OpenCall[]; expiresAt: string };
  /** The checked value, if the turn had an output schema. */
  output?: unknown;
  feedback?: Feedback;
  /** Why the answer ended. `length`, `content_filter` and `max_rounds` mean that it was cut off. */
  finishReason?: string;
  usage?: Usage;
  memory?: Memory;
  compaction?: Compaction;
  /** How many old messages the model was not given, not even as a summary. */
  messagesLeftOut?: number;
  error?: Failure;
  /** On a loaded answer: the model remembers neither it nor its question. */
  forgotten?: boolean;
  /** On a loaded answer: the paths of the notes that an undo would restore. */
  changedNotes?: string[];
  /** On a loaded answer: the ids of all its stored messages. A memory names one of them. */
  messageIds?: string[];
}

export const NO_ANSWER_YET: Answer = { status: "live", rounds: [] };

const EMPTY_ROUND: Round = { thought: "", text: "", tools: [] };

/** Returns a new answer. Rounds that the chunk leaves alone keep their identity. */
export function applyChunk(answer: Answer, chunk: Chunk): Answer {
  switch (chunk.type) {
    case "turn_started": {
      const { turn_id: turnId, chat_id: chatId, user_message_id: questionId, model, agent } = chunk;
      return { ...answer, turnId, chatId, questionId, model, agent, firstAgent: answer.firstAgent ?? agent };
    }
    case "agent_changed":
      return { ...answer, agent: chunk.agent, model: chunk.model };
    case "turn_waiting":
      return { ...answer, waiting: { calls: chunk.calls, expiresAt: chunk.expires_at } };
    case "turn_resumed":
      return { ...answer, waiting: undefined };
    case "thought_delta":
      return withText(answer, "thought", chunk.text);
    case "answer_delta":
      return withText(answer, "text", chunk.text);
    case "text":
      return withText(answer, "text", chunk.content);
    case "tool_call_start":
      return withTool(answer, chunk.round, {
        id: chunk.id,
        name: chunk.name,
        arguments: chunk.arguments,
        turnId: chunk.turn_id,
      });
    case "tool_call_result": {
      const { content, is_error, duration_ms, sources, was_run } = chunk;
      const result = { content, is_error, duration_ms, sources, was_run };
      return { ...withoutCall(answer, chunk.id), rounds: withResult(answer.rounds, chunk.id, result) };
    }
    case "memory_compacted":
      return { ...answer, compaction: chunk };
    case "history_truncated":
      return { ...answer, messagesLeftOut: chunk.messages };
    case "reset":
      // A turn that still waits says so again.
      return { ...answer, ...speaker(chunk.messages), rounds: roundsOf(chunk.messages), waiting: undefined };
    case "turn_done":
    case "aborted": {
      const { message_id: messageId, usage, memory, finish_reason, output } = chunk.result;
      const status = chunk.type === "aborted" ? "aborted" : "done";
      return {
        ...answer,
        status,
        messageId: messageId ?? undefined,
        agentVersion: chunk.result.agent_version ?? undefined,
        usage,
        memory: memory ?? undefined,
        finishReason: finish_reason ?? undefined,
        output: output ?? undefined,
        messagesLeftOut: chunk.result.messages_left_out || undefined,
        waiting: undefined,
      };
    }
    case "error": {
      const { code, message, retryable } = chunk;
      const error = { code, message, retryable };
      return { ...answer, status: "failed", finishReason: "error", error, waiting: undefined };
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
    ...speaker(messages),
    firstAgent: first?.agent ?? undefined,
    agentVersion: last?.agent_version ?? undefined,
    forgotten: first?.in_memory === false,
    changedNotes: last?.changed_notes,
    messageIds: messages.map(({ id }) => id),
    feedback: last?.feedback ?? undefined,
    finishReason: last?.metadata.finish_reason ?? undefined,
    usage: usages.length ? usages.reduce(addUsage) : undefined,
    compaction: last?.metadata.compaction,
    messagesLeftOut: last?.metadata.messages_left_out,
    error: last?.error ?? undefined,
  };
}

/** Returns an answer that no longer waits for this call. */
export function withoutCall(answer: Answer, id: string): Answer {
  const { waiting } = answer;
  if (!waiting) return answer;
  const calls = waiting.calls.filter((call) => call.id !== id);
  return { ...answer, waiting: calls.length ? { ...waiting, calls } : undefined };
}

export function answerText(answer: Answer): string {
  return answer.rounds.map((round) => round.text).join("");
}

export function answerSources(answer: Answer): Source[] {
  return answer.rounds.flatMap((round) => round.tools.flatMap((tool) => tool.result?.sources ?? []));
}

/** The calls that have run, or may be running. One that was denied, or still waits, is not among them. */
export function toolsUsed({ rounds, waiting }: Answer): ToolUse[] {
  const waits = (id: string) => waiting?.calls.some((call) => call.id === id && call.needs === "approval");
  return rounds.flatMap(({ tools }) => tools.filter(({ id, result }) => result?.was_run ?? !waits(id)));
}

function speaker(messages: StoredMessage[]): Pick<Answer, "agent" | "model"> {
  const last = messages.findLast((message) => message.role === "assistant");
  return last ? { agent: last.agent ?? undefined, model: last.model_id ?? undefined } : {};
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
        duration_ms: message.metadata.performance?.response_time_ms ?? 0,
        sources: message.sources ?? [],
        was_run: message.metadata.was_run ?? true,
      });
    } else {
      const calls = message.tool_calls ?? [];
      const tools = calls.map((call) => ({
        id: call.id,
        name: call.function,
        arguments: call.arguments,
        turnId: message.metadata.child_turns?.[call.id],
      }));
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
    cached_tokens: a.cached_tokens + b.cached_tokens,
    cache_write_tokens: a.cache_write_tokens + b.cache_write_tokens,
    reasoning_tokens: a.reasoning_tokens + b.reasoning_tokens,
    cost: a.cost == null && b.cost == null ? null : (a.cost ?? 0) + (b.cost ?? 0),
    estimated: a.estimated || b.estimated,
  };
}
