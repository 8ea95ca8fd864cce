import { createParser, type EventSourceMessage } from "eventsource-parser";
import { ChatError } from "./errors.ts";
import type { Attempt } from "./http.ts";
import type { TurnEvent } from "./types.ts";

/** A turn's event, or one of the two chunks that plain chat hooks read. */
export type Chunk =
  TurnEvent | { type: "text"; content: string } | { type: "annotation"; data: Record<string, unknown> };

/** Turns one `data:` value into a chunk. Null skips it. */
export type ChunkParser = (data: string) => Chunk | null;

// The field that each type cannot do without, and its `typeof`.
const NEEDS: Record<Chunk["type"], [field: string, kind: string]> = {
  turn_started: ["turn_id", "string"],
  thought_delta: ["text", "string"],
  answer_delta: ["text", "string"],
  tool_call_start: ["id", "string"],
  tool_call_result: ["id", "string"],
  memory_compacted: ["messages", "number"],
  history_truncated: ["messages", "number"],
  turn_waiting: ["calls", "object"],
  turn_resumed: ["type", "string"],
  agent_changed: ["agent", "string"],
  reset: ["messages", "object"],
  turn_done: ["result", "object"],
  aborted: ["result", "object"],
  error: ["message", "string"],
  text: ["content", "string"],
  annotation: ["data", "object"],
};

/** The default parser. It skips types that it does not know, which a newer gateway may send. */
export const parseChunk: ChunkParser = (data) => {
  const chunk = JSON.parse(data);
  if (!Object.hasOwn(NEEDS, chunk.type)) return null;
  const [field, kind] = NEEDS[chunk.type as Chunk["type"]];
  if (chunk[field] === null || typeof chunk[field] !== kind) {
    throw new Error(`A ${chunk.type} chunk has no ${field}.`);
  }
  return chunk;
};

/** The server-sent events of one response. An event that the connection cut short is never yielded. */
export async function* readEvents(
  attempt: Attempt,
  response: Response,
  onKeepAlive: () => void,
): AsyncGenerator<EventSourceMessage> {
  if (!response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    throw new ChatError("PARSE", "The server's answer is not a stream of events.");
  }
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  const events: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (event) => events.push(event), onComment: onKeepAlive });
  for (;;) {
    const { done, value } = await attempt.wait(reader.read());
    if (done) return;
    parser.feed(decoder.decode(value, { stream: true }));
    yield* events.splice(0);
  }
}
