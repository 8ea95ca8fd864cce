import { ChatError } from "./errors.ts";

export type HeaderValues = Record<string, string>;

/** A value, or a function that is asked for it each time that it is needed. */
export type Changing<T> = T | (() => T | Promise<T>);

export interface Connection {
  /** The gateway's address. */
  url: string;
  /** A function is asked before each attempt, so it can renew a token. */
  headers?: Changing<HeaderValues> | undefined;
  /**
   * The longest silence, not the longest answer; 30,000 by default. A live gateway says something every 10 s.
   * A request gets 1 s more for each 16 kB that it uploads.
   */
  timeoutMs?: number | undefined;
  /** Attempts in a row after the first; 3 by default. Any sign of life starts the count again. */
  maxRetries?: number | undefined;
  /** The first wait between attempts; 1,000 by default. It doubles each time, up to 30 s. */
  retryDelayMs?: number | undefined;
}

export interface Call {
  method?: string;
  path: string;
  /** A Blob goes as it is, anything else as JSON. */
  body?: unknown;
  headers?: HeaderValues;
  /** How long the server was asked to hold its answer back. That is no silence. */
  waitSeconds?: number | undefined;
}

const LONGEST_RETRY_DELAY_MS = 30_000;
/** In bytes a second. `fetch` tells nothing of an upload's progress, so a body is given the time that this needs. */
const SLOWEST_UPLINK = 16_000;

/** One request and its response's body. It ends when the server is silent for too long, or `signal` fires. */
export class Attempt {
  readonly #controller = new AbortController();
  readonly #connection: Connection;
  readonly #signal: AbortSignal;

  constructor(connection: Connection, signal?: AbortSignal) {
    this.#connection = connection;
    this.#signal = AbortSignal.any([this.#controller.signal, ...(signal ? [signal] : [])]);
  }

  /** Once `withdrawn` has fired, the request does not leave. One that has left goes on. */
  async send(
    { method = "GET", path, body, headers, waitSeconds = 0 }: Call,
    withdrawn?: AbortSignal,
  ): Promise<Response> {
    const { url, headers: own } = this.#connection;
    const isJson = body !== undefined && !(body instanceof Blob);
    const all = new Headers({ ...(await current(own)), ...headers });
    if (withdrawn?.aborted) throw cancelled();
    if (isJson) all.set("Content-Type", "application/json");
    const payload = isJson ? JSON.stringify(body) : (body as Blob | undefined);
    const uploadSeconds = Math.floor(new Blob([payload ?? ""]).size / SLOWEST_UPLINK);
    const response = await this.wait(
      fetch(url.replace(/\/$/, "") + path, { method, headers: all, body: payload, signal: this.#signal }),
      (uploadSeconds + waitSeconds) * 1000,
    );
    if (!response.ok) throw refusal(response.status, await this.wait(response.text()));
    return response;
  }

  /** Waits for the network, and names the failure. */
  async wait<T>(pending: Promise<T>, extraMs = 0): Promise<T> {
    const timeoutMs = (this.#connection.timeoutMs ?? 30_000) + extraMs;
    const timer = setTimeout(() => {
      this.#controller.abort(new ChatError("TIMEOUT", `The server was silent for ${timeoutMs / 1000} s.`));
    }, timeoutMs);
    try {
      return await pending;
    } catch (cause) {
      if (!this.#signal.aborted) throw new ChatError("NETWORK", "The server cannot be reached.", { cause });
      throw this.#signal.reason instanceof ChatError ? this.#signal.reason : cancelled();
    } finally {
      clearTimeout(timer);
    }
  }

  close(): void {
    this.#controller.abort();
  }
}

/** Makes one call, once, and returns its JSON. */
export async function request<T>(connection: Connection, call: Call, signal?: AbortSignal): Promise<T> {
  const attempt = new Attempt(connection, signal);
  const text = await attempt.wait((await attempt.send(call)).text());
  try {
    return text ? JSON.parse(text) : (undefined as T);
  } catch (cause) {
    throw new ChatError("PARSE", "The server's answer is not JSON.", { cause });
  }
}

/** Makes a call that is harmless to repeat, and makes it again after a failure that may pass. */
export async function requestWithRetries<T>(
  connection: Connection,
  call: Call,
  signal?: AbortSignal,
): Promise<T> {
  for (let retries = 0; ; retries++) {
    try {
      return await request<T>(connection, call, signal);
    } catch (error) {
      await backOff(connection, error, retries, signal);
    }
  }
}

/** Gives an option's value, which may be a function that makes it. */
export async function current<T>(option: Changing<T> | undefined): Promise<T | undefined> {
  return typeof option === "function" ? (option as () => T | Promise<T>)() : option;
}

/** Waits before the next attempt, or throws `error` if there is to be none. */
export async function backOff(connection: Connection, error: unknown, retries: number, signal?: AbortSignal) {
  const { maxRetries = 3, retryDelayMs = 1000 } = connection;
  if (signal?.aborted) throw cancelled();
  if (!(error instanceof ChatError && error.transient) || retries >= maxRetries) throw error;
  await new Promise<void>((resolve, reject) => {
    const cancel = () => {
      clearTimeout(timer);
      reject(cancelled());
    };
    const timer = setTimeout(
      () => {
        signal?.removeEventListener("abort", cancel);
        resolve();
      },
      Math.min(retryDelayMs * 2 ** retries, LONGEST_RETRY_DELAY_MS),
    );
    signal?.addEventListener("abort", cancel, { once: true });
  });
}

/** A random id. `crypto.randomUUID` is missing on pages served over plain HTTP. */
export function newId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function cancelled(): ChatError {
  return new ChatError("ABORT", "The request was cancelled.");
}

function refusal(status: number, body: string): ChatError {
  try {
    const { message, ...details } = JSON.parse(body).error;
    if (typeof message === "string") return new ChatError("HTTP", message, { ...details, status });
  } catch {
    // Not the gateway's own error but a proxy's page, say.
  }
  return new ChatError("HTTP", `The server answered with status ${status}.`, { status });
}
