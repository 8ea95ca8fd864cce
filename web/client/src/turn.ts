import { abortTurn, type TurnConnection, withCredentials } from "./api.ts";
import { type Chunk, type ChunkParser, parseChunk, readEvents } from "./chunks.ts";
import { ChatError } from "./errors.ts";
import { Attempt, backOff, type Call, newId } from "./http.ts";

export interface TurnOptions extends TurnConnection {
  /** Turns one `data:` value into a chunk, or into null to skip it. By default it is parsed as JSON. */
  parseChunk?: ChunkParser | undefined;
  /** Told of each chunk that cannot be read. The stream goes on. */
  onChunkError?: ((error: ChatError, data: string) => void) | undefined;
  /** Told of each lost connection, before the wait for the next. */
  onConnectionLost?: ((error: ChatError) => void) | undefined;
}

const LAST_EVENTS = new Set(["turn_done", "aborted", "error"]);

/**
 * One turn, read over as many connections as it takes.
 *
 * Until the gateway names the turn, a retry repeats the request under one idempotency key. After that it asks
 * for the events behind the last one seen. So a turn never starts twice, and no event comes twice.
 */
export class Turn {
  /** Read at each attempt, so it may be replaced. */
  options: TurnOptions;
  #source: Call | { id: string };
  #cursor: string | undefined;
  #naming: Promise<void> = Promise.resolve();
  #onNamed = () => {};
  readonly #closing = new AbortController();
  readonly #withdrawing = new AbortController();

  private constructor(options: TurnOptions, source: Call | { id: string }) {
    this.options = options;
    this.#source = source;
  }

  /** A turn that is posted to `path` when `events` is first read. */
  static start(options: TurnOptions, path: string, body: object): Turn {
    return new Turn(options, { method: "POST", path, body, headers: { "Idempotency-Key": newId() } });
  }

  /** A turn that exists, from its first event. */
  static follow(options: TurnOptions, id: string): Turn {
    return new Turn(options, { id });
  }

  get id(): string | undefined {
    return "id" in this.#source ? this.#source.id : undefined;
  }

  /** Yields up to the last event. If it throws, calling it again goes on from the same place. */
  async *events(): AsyncGenerator<Chunk> {
    this.#naming = new Promise((resolve) => {
      this.#onNamed = resolve;
    });
    try {
      for (let retries = 0; ; retries++) {
        try {
          // A turn that waits has no events for hours, in which its gateway may restart many times.
          const onKeepAlive = () => {
            retries = 0;
          };
          for await (const chunk of this.#connect(onKeepAlive)) {
            // Each replay may begin with this event, so it shows no progress.
            if (chunk.type !== "turn_started") retries = 0;
            yield chunk;
          }
          return;
        } catch (error) {
          const over = AbortSignal.any([
            this.#closing.signal,
            ...(this.id ? [] : [this.#withdrawing.signal]),
          ]);
          if (!over.aborted && error instanceof ChatError && error.transient)
            this.options.onConnectionLost?.(error);
          await backOff(this.options, error, retries, over);
        }
      }
    } finally {
      this.#onNamed();
    }
  }

  /**
   * Posts the turn no more, and waits for a request that is on its way. Then either the turn has an `id` and
   * goes on, or `events` throws `ABORT`.
   */
  async withdraw(): Promise<void> {
    this.#withdrawing.abort();
    if (!this.id) await this.#naming;
  }

  /**
   * Withdraws the turn and, if it has started, ends it on the server; `events` then ends with `aborted`. With
   * `keep` the model remembers the partial answer.
   */
  async stop(keep: boolean): Promise<void> {
    await this.withdraw();
    if (this.id) await abortTurn(this.options, this.id, keep);
  }

  /** Hangs up, and leaves the turn running. `events` throws `ABORT`. */
  close(): void {
    this.#closing.abort();
  }

  async *#connect(onKeepAlive: () => void): AsyncGenerator<Chunk> {
    const attempt = new Attempt(this.options, this.#closing.signal);
    try {
      const response = await attempt.send(
        await this.#nextCall(),
        this.id ? undefined : this.#withdrawing.signal,
      );
      if (response.status === 204) throw new ChatError("PARSE", "The answer's last event could not be read.");
      for await (const { id, data } of readEvents(attempt, response, onKeepAlive)) {
        if (data === "[DONE]") return;
        const chunk = this.#parse(data);
        if (chunk?.type === "annotation" && !this.id && typeof chunk.data.turn_id === "string") {
          // Plain chunks can be neither resumed nor taken back, so change to the turn's own events.
          this.#name(chunk.data.turn_id);
          attempt.close();
          return yield* this.#connect(onKeepAlive);
        }
        if (chunk?.type === "turn_started") this.#name(chunk.turn_id);
        if (this.id) this.#cursor = id ?? this.#cursor;
        if (chunk) yield chunk;
        if (chunk && LAST_EVENTS.has(chunk.type)) return;
      }
      throw new ChatError("NETWORK", "The connection ended before the answer did.");
    } finally {
      attempt.close();
    }
  }

  #name(id: string): void {
    this.#source = { id };
    this.#onNamed();
  }

  async #nextCall(): Promise<Call> {
    if (!("id" in this.#source)) return withCredentials(this.options, this.#source);
    const after = this.#cursor ? `?after=${encodeURIComponent(this.#cursor)}` : "";
    return { path: `/v1/turns/${this.#source.id}/events${after}` };
  }

  #parse(data: string): Chunk | null {
    try {
      return (this.options.parseChunk ?? parseChunk)(data);
    } catch (cause) {
      this.options.onChunkError?.(new ChatError("PARSE", "A chunk could not be read.", { cause }), data);
      return null;
    }
  }
}
