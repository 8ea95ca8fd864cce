/**
 * - `NETWORK`: the connection failed, or ended before the answer did. It is retried.
 * - `TIMEOUT`: the gateway was silent for `timeoutMs`. It is retried.
 * - `HTTP`: a refusal or a failed turn, with the server's `message` and `details.code`. Only a 5xx is retried.
 * - `ABORT`: someone else stopped the turn.
 * - `PARSE`: the response is not a stream of events.
 * - `UNKNOWN`: anything else, such as a `headers` function that throws.
 */
export type ChatErrorCode = "TIMEOUT" | "ABORT" | "NETWORK" | "HTTP" | "PARSE" | "UNKNOWN";

export interface ChatErrorDetails {
  /** The HTTP status of a refusal. */
  status?: number;
  /** The server's own code, such as `chat_busy`. */
  code?: string;
  /** The turn that failed or was stopped. A question that was refused has none. */
  turnId?: string | undefined;
  [field: string]: unknown;
}

export class ChatError extends Error {
  override name = "ChatError";
  readonly code: ChatErrorCode;
  readonly details: ChatErrorDetails;

  constructor(code: ChatErrorCode, message: string, details: ChatErrorDetails = {}) {
    super(message);
    this.code = code;
    this.details = details;
  }

  /** Whether the same request may well succeed in a moment. A refusal will not. */
  get transient(): boolean {
    return this.code === "NETWORK" || this.code === "TIMEOUT" || (this.details.status ?? 0) >= 500;
  }

  static from(cause: unknown): ChatError {
    if (cause instanceof ChatError) return cause;
    return new ChatError("UNKNOWN", cause instanceof Error ? cause.message : String(cause), { cause });
  }
}
