import type { Answer } from "./answer.ts";
import type { ChatError } from "./errors.ts";
import type { TurnOptions } from "./turn.ts";
import type { Attachment, OpenCall } from "./types.ts";

export type ChatStatus = "ready" | "submitted" | "streaming" | "waiting" | "error";

export interface ChatMessage<Metadata = Record<string, unknown>> {
  id: string;
  role: "user" | "assistant" | "system";
  content: string;
  attachments?: Attachment[];
  /** On a question, what it was sent with. On an answer, the turn's ids, rounds, usage and status. */
  metadata?: Partial<Metadata & Answer>;
}

export interface ChatState<Metadata> {
  messages: ChatMessage<Metadata>[];
  status: ChatStatus;
  error: ChatError | null;
  sessionId: string;
  /** What the live turn needs from the page: approvals, and the results of tools that have no `run`. */
  calls: OpenCall[];
  /** The questions that stand behind the live turn, oldest first. Each moves to `messages` when it starts. */
  queued: ChatMessage<Metadata>[];
}

/** A tool that the page runs. */
export interface ClientTool {
  name: string;
  description: string;
  /** A JSON Schema of its arguments. */
  parameters: object;
  /** The model gets what this returns, or the message of what it throws. Without it, use `addToolResult`. */
  run?(args: unknown, call: OpenCall): unknown;
}

/** What one `sendMessage` may set for itself. */
export interface SendOptions<Metadata> extends Omit<TurnOptions, "url"> {
  /** Stored with the question. */
  metadata?: Partial<Metadata>;
  /** A name from `GET /v1/agents`. */
  agent?: string;
  /** Goes back to `agent` even though it has handed the chat to another. */
  switchAgent?: boolean;
  /** Text for the model that is no part of the question, such as the page that the user is on. */
  context?: string;
  /** An IANA name. The model is told the date there. */
  timezone?: string;
  /** Files from `upload`, for this question. */
  attachments?: Attachment[];
  tools?: ClientTool[];
  /** A JSON Schema for the answer, whose `metadata.output` is then the checked value. */
  outputSchema?: object;
  /** Whether a question stops a live answer, as it does by default, or stands behind it. */
  ifBusy?: "interrupt" | "queue";
  /** A name from `GET /v1/models`. */
  model?: string;
  /** `temperature`, `max_tokens` and the like. */
  params?: Record<string, number>;
  /** Sends the list, which a chat that the server does not have yet then starts from. */
  sendFullHistory?: boolean;
  /** With `sendFullHistory`, the most messages sent. The new one always is. */
  maxHistoryLength?: number;
}

export interface ChatOptions<Metadata> extends Omit<SendOptions<Metadata>, "attachments"> {
  /** Names the chat on the server. Without it, a random one is made. */
  sessionId?: string;
  /** Makes `useChat` show the stored chat of `sessionId`, and take up its live turn. */
  loadHistory?: boolean;
  onStatusChange?: (status: ChatStatus) => void;
}
