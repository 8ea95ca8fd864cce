/** What the gateway sends, under its own names. */

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  cost?: number | null;
  estimated?: boolean;
}

export interface Source {
  kind: string;
  title: string;
  path?: string | null;
  url?: string | null;
  revision?: number | null;
  /** The page of a PDF, or the slide. */
  page?: number | null;
  snippet: string;
}

/** `start` and `end` count code points of the answer, so slice `[...answer]`. */
export interface Citation {
  start: number;
  end: number;
  source: Source;
}

export interface Memory {
  used: number;
  budget: number;
}

export interface Failure {
  code: string;
  message: string;
  retryable: boolean;
}

export interface TurnResult {
  answer: string;
  message_id: string;
  finish_reason: string | null;
  rounds: number;
  tool_calls: number;
  usage: Usage;
  sources: Source[];
  citations?: Citation[];
  memory: Memory | null;
  /** How many old messages the model was not given, not even as a summary. */
  messages_left_out?: number;
  /** The checked value, if the turn had an `output_schema`. */
  output?: unknown;
}

export interface Agent {
  name: string;
  description: string;
  model: string;
  models: string[];
}

export interface Attachment {
  id: string;
  name: string;
  media_type: string;
  size: number;
}

export interface Feedback {
  rating: "up" | "down";
  comment?: string | null;
  /** Lets admins inspect and replay the answer's turn, with the conversation that led to it. */
  share?: boolean;
}

/** The paths of the notes that an undo has restored, and of those that something else has changed since. */
export interface Undone {
  restored: string[];
  skipped: string[];
}

/** A call that a turn waits for. */
export interface OpenCall {
  id: string;
  name: string;
  arguments: unknown;
  needs: "approval" | "result";
}

/** What settles an open call. */
export type Decision =
  | { id: string; approve: boolean; reason?: string | undefined }
  | { id: string; result: string; is_error?: boolean };

export interface TurnState {
  id: string;
  chat_id: string;
  status: "held" | "queued" | "running" | "waiting" | "done" | "aborted" | "failed";
  calls?: OpenCall[] | null;
  result: TurnResult | null;
  error: Failure | null;
}

/** A page of a chat's active path. */
export interface PathPage {
  items: StoredMessage[];
  next_cursor: string | null;
  live_turn_id: string | null;
}

export interface StoredMessage {
  id: string;
  parent_id: string | null;
  session_id: string;
  turn_id: string | null;
  role: "user" | "assistant" | "tool";
  content: string;
  reasoning: string | null;
  model_id: string | null;
  agent?: string | null;
  attachments?: Attachment[] | null;
  feedback?: Feedback | null;
  /** On an answer's last message, the paths of the notes that an undo would restore. */
  changed_notes?: string[];
  tool_calls: { id: string; function: string; arguments: unknown }[] | null;
  tool_call_id: string | null;
  sources: Source[] | null;
  status: "done" | "aborted" | "failed";
  error: Failure | null;
  in_memory: boolean;
  version: { index: number; count: number };
  deleted_at: string | null;
  metadata: {
    custom_data?: Record<string, unknown> | null;
    token_usage?: Usage;
    finish_reason?: string | null;
    is_error?: boolean;
    compaction?: Compaction;
    messages_left_out?: number;
    performance?: { response_time_ms?: number };
  };
}

export interface TurnStarted {
  type: "turn_started";
  turn_id: string;
  chat_id: string;
  session_id: string;
  user_message_id: string;
  model: string;
  agent?: string;
}

export interface Compaction {
  messages: number;
  tokens_before: number;
  tokens_after: number;
}

export interface ToolResult {
  content: string;
  is_error: boolean;
  duration_ms?: number | undefined;
  sources: Source[];
}

export type TurnEvent =
  | TurnStarted
  | { type: "thought_delta" | "answer_delta"; text: string }
  | { type: "tool_call_start"; id: string; name: string; arguments: unknown; round: number }
  | ({ type: "tool_call_result"; id: string; name: string } & ToolResult)
  | ({ type: "memory_compacted" } & Compaction)
  | { type: "history_truncated"; messages: number }
  | { type: "turn_waiting"; calls: OpenCall[]; expires_at: string }
  | { type: "turn_resumed" }
  | { type: "agent_changed"; agent: string; model: string }
  | { type: "reset"; messages: StoredMessage[] }
  | { type: "turn_done" | "aborted"; result: TurnResult }
  | ({ type: "error" } & Failure);
