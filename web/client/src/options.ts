import type { Answer } from "./answer.ts";
import type { ChatError } from "./errors.ts";
import type { TurnOptions } from "./turn.ts";

export type ChatStatus = "ready" | "submitted" | "streaming" | "error";

export interface ChatMessage<Metadata = Record<string, unknown>> {
  id: string;
  role: "user" | "assistant" | "system";
  content: string;
  /** On a question, what it was sent with. On an answer, the turn's ids, rounds, usage and status. */
  metadata?: Partial<Metadata & Answer>;
}

export interface ChatState<Metadata> {
  messages: ChatMessage<Metadata>[];
  status: ChatStatus;
  error: ChatError | null;
  sessionId: string;
}

/** What one `sendMessage` may set for itself. */
export interface SendOptions<Metadata> extends Omit<TurnOptions, "url"> {
  /** Stored with the question. */
  metadata?: Partial<Metadata>;
  /** A name from `GET /v1/models`. */
  model?: string;
  /** `temperature`, `max_tokens` and the like. */
  params?: Record<string, number>;
  /** Sends the list, which a chat that the server does not have yet then starts from. */
  sendFullHistory?: boolean;
  /** With `sendFullHistory`, the most messages sent. The new one always is. */
  maxHistoryLength?: number;
}

export interface ChatOptions<Metadata> extends SendOptions<Metadata> {
  /** Names the chat on the server. Without it, a random one is made. */
  sessionId?: string;
  onStatusChange?: (status: ChatStatus) => void;
}
