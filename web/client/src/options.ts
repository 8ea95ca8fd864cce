import type { Answer } from "./answer.ts";
import type { ChatError } from "./errors.ts";
import type { TurnOptions } from "./turn.ts";
import type { Attachment, OpenCall, Reply } from "./types.ts";

export type ChatStatus = "ready" | "submitted" | "streaming" | "waiting" | "error";

export interface ChatMessage<Metadata = Record<string, unknown>> {
  id: string;
  role: "user" | "assistant" | "system";
  content: string;
  attachments?: Attachment[];
  /** On a loaded message, whose `id` is the gateway's: its place among its versions. */
  version?: Reply<"Version">;
  /** On a question, what it was sent with. On an answer, the turn's ids, rounds, usage and status. */
  metadata?: Partial<Metadata & Answer>;
}

export interface QueuedMessage<Metadata = Record<string, unknown>> extends ChatMessage<Metadata> {
  /** Set once the server holds the question. From then on it outlasts the page. */
  turnId?: string | undefined;
}

export interface ChatState<Metadata> {
  messages: ChatMessage<Metadata>[];
  status: ChatStatus;
  error: ChatError | null;
  sessionId: string;
  /** The gateway's id of the chat, once it is known. */
  chatId: string | null;
  /** Whether `loadOlder` has more to load. */
  hasOlder: boolean;
  /** The answer that is under way, also before it has anything to show in `messages`. */
  liveAnswer: Answer | null;
  /** Why the live answer's connection broke, while it is being tried again. */
  reconnecting: ChatError | null;
  /** What the live turn needs from the page: approvals, and the results of tools that have no `run`. */
  calls: OpenCall[];
  /**
   * The questions that stand behind the live turn, oldest first. Each moves to `messages` when it starts.
   * `load` and `refresh` also find those that were queued before a reload, or elsewhere.
   */
  queued: QueuedMessage<Metadata>[];
}

/** A tool that the page runs. */
export interface ClientTool {
  name: string;
  description: string;
  /** A JSON Schema of its arguments. */
  parameters: object;
  /**
   * The model gets what this returns, or the message of what it throws. Without it, use `addToolResult`.
   * The arguments are the model's, so check them. A page runs each call once, but two tabs may both run it,
   * and so may a page that was reloaded while it ran.
   */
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
  /**
   * Whether a question stops a live answer, as it does by default, or stands behind it. With `reject` and
   * `chatId`, the gateway refuses it if the chat has gone on elsewhere. A queued question starts even if the
   * page is closed. While any is queued, a later one joins the queue whatever its `ifBusy`.
   */
  ifBusy?: "interrupt" | "queue" | "reject";
  /** Makes a new chat private: it neither reads nor makes memories, and other chats do not find it. */
  private?: boolean;
  /** A name from `GET /v1/models`. */
  model?: string;
  /** `temperature`, `max_tokens` and the like. */
  params?: Record<string, number>;
  /** Sends the list, for a new chat to start from. Once the chat exists, the server's history counts. */
  sendFullHistory?: boolean;
  /** With `sendFullHistory`, the most messages sent. The new one always is. */
  maxHistoryLength?: number;
}

/** What `refresh` takes. */
export interface ReadOptions {
  backTo?: string | null;
  signal?: AbortSignal;
}

export interface ChatOptions<Metadata> extends Omit<SendOptions<Metadata>, "attachments"> {
  /** Any string that names the chat on the server; by default a random one. A change empties the list. */
  sessionId?: string;
  /** Names the chat by the gateway's id instead, or with null starts a new one. It is read once. */
  chatId?: string | null;
  /** How many stored messages are loaded at a time; 200 by default. */
  pageSize?: number;
  /**
   * Is handed a question that came to nothing, so that it can go back to the input: one that was refused,
   * taken out of the queue, or stopped before any text or tool. One that never reached the chat then leaves
   * `messages`. Without this, a question that the server will not queue is sent again when its time comes.
   */
  onUnsent?: (question: ChatMessage<Metadata>, refusal?: ChatError) => void;
  /** Makes `useChat` show the stored chat of `sessionId`, and take up its live turn. */
  loadHistory?: boolean;
  onStatusChange?: (status: ChatStatus) => void;
}
