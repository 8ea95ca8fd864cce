import { type Answer, answerText, applyChunk, NO_ANSWER_YET } from "./answer.ts";
import { ChatError } from "./errors.ts";
import { newId } from "./http.ts";
import type { ChatMessage, ChatOptions, ChatState, ChatStatus, SendOptions } from "./options.ts";
import { Store } from "./store.ts";
import { Turn, type TurnOptions } from "./turn.ts";

/** One question and the turn that answers it. */
interface Exchange<Metadata> {
  turn: Turn;
  overrides: SendOptions<Metadata>;
  /** The id of the assistant's message in the list. */
  id: string;
  answer: Answer;
  stopped: boolean;
  /** The list without the answer that this one replaces. That stays until the turn starts, as on the server. */
  kept?: ChatMessage<Metadata>[];
}

/** All that `useChat` does, with no React in it. */
export class Conversation<Metadata = Record<string, unknown>> extends Store<ChatState<Metadata>> {
  url: string;
  options: ChatOptions<Metadata>;
  #exchange: Exchange<Metadata> | undefined;
  /** Settles when the server has ended the last stopped turn. */
  #stopping: Promise<unknown> = Promise.resolve();

  constructor(url: string, options: ChatOptions<Metadata> = {}) {
    super({ messages: [], status: "ready", error: null, sessionId: options.sessionId ?? newId() });
    this.url = url;
    this.options = options;
  }

  /** Stops any live answer, and resolves when the new one has ended. A failure goes to `error`. */
  readonly sendMessage = async (text: string, overrides: SendOptions<Metadata> = {}): Promise<void> => {
    if (!text.trim()) return;
    this.abortRequest();
    const metadata = { ...this.options.metadata, ...overrides.metadata } as Partial<Metadata & Answer>;
    const messages = [
      ...this.state.messages,
      { id: newId(), role: "user" as const, content: text, metadata },
    ];
    this.set({ messages });
    await this.#begin(this.#ask(messages, overrides), overrides);
  };

  /** Ends the live turn. If text has come, it stays and the model remembers it. */
  readonly abortRequest = (): void => {
    const exchange = this.#exchange;
    if (!exchange || exchange.stopped || exchange.answer.status !== "live") return;
    exchange.stopped = true;
    const stopped = exchange.turn.stop(answerText(exchange.answer) !== "").catch((cause) => {
      if (this.#exchange === exchange) this.#report("error", ChatError.from(cause));
    });
    this.#stopping = Promise.all([this.#stopping, stopped]);
    this.#report("ready");
  };

  /** Goes on with an answer whose connection was lost, or else answers the last question anew. */
  readonly retry = async (): Promise<void> => {
    const { status, error, messages } = this.state;
    const exchange = this.#exchange;
    if (status === "submitted" || status === "streaming") return;
    if (exchange?.answer.status === "live" && !exchange.stopped && (exchange.turn.id || error?.transient)) {
      exchange.turn.options = this.#turnOptions(exchange.overrides);
      this.#report("submitted");
      return this.#read(exchange);
    }
    const position = messages.findLastIndex((message) => message.role === "user");
    if (position < 0) return;
    const kept = messages.slice(0, position + 1);
    const overrides = exchange?.overrides ?? {};
    const questionId = exchange?.answer.questionId ?? messages[position + 1]?.metadata?.questionId;
    const turn = questionId ? this.#regenerate(questionId, overrides) : this.#ask(kept, overrides);
    await this.#begin(turn, overrides, kept, questionId);
  };

  readonly setMessages = (messages: ChatMessage<Metadata>[], sessionId = this.state.sessionId): void => {
    this.close();
    this.set({ messages, sessionId });
    this.#report("ready");
  };

  /** Empties the list. The model still remembers the chat. */
  readonly clearMessages = (): void => this.setMessages([]);

  /** Empties the list and moves to another chat, by default a new one. */
  readonly resetConversation = (sessionId = newId()): void => this.setMessages([], sessionId);

  /** Ends the live turn and its request. */
  close(): void {
    const turn = this.#exchange?.turn;
    this.abortRequest();
    this.#exchange = undefined;
    void this.#stopping.then(() => turn?.close());
  }

  #ask(messages: ChatMessage<Metadata>[], overrides: SendOptions<Metadata>): Turn {
    const { sendFullHistory, maxHistoryLength = Infinity } = { ...this.options, ...overrides };
    const { content, metadata } = messages.at(-1) as ChatMessage<Metadata>;
    // The last id is this dialect's idempotency key, so asking again must not reuse it.
    const history = messages
      .slice(-Math.max(1, maxHistoryLength))
      .map(({ role, content }) => ({ id: newId(), role, content }));
    return Turn.start(this.#turnOptions(overrides), "/api/chat", {
      ...(sendFullHistory ? { messages: history, stream: true } : { message: content }),
      ...this.#turnFields(overrides),
      sessionId: this.state.sessionId,
      metadata,
    });
  }

  #regenerate(questionId: string, overrides: SendOptions<Metadata>): Turn {
    const path = `/v1/messages/${questionId}/regenerate`;
    return Turn.start(this.#turnOptions(overrides), path, this.#turnFields(overrides));
  }

  #turnFields(overrides: SendOptions<Metadata>): object {
    const { model, params } = { ...this.options, ...overrides };
    // Stop is a request of its own, so a lost connection need not end the turn.
    return { model, params, on_disconnect: "continue", if_busy: "interrupt" };
  }

  #turnOptions(overrides: SendOptions<Metadata>): TurnOptions {
    const resolve = (headers: TurnOptions["headers"]) =>
      typeof headers === "function" ? headers() : headers;
    return {
      ...this.options,
      ...overrides,
      url: this.url.replace(/\/api\/chat\/?$/, ""),
      headers: async () => ({
        ...(await resolve(this.options.headers)),
        ...(await resolve(overrides.headers)),
      }),
    };
  }

  async #begin(
    turn: Turn,
    overrides: SendOptions<Metadata>,
    kept?: ChatMessage<Metadata>[],
    questionId?: string,
  ): Promise<void> {
    const exchange = {
      turn,
      overrides,
      id: newId(),
      answer: { ...NO_ANSWER_YET, questionId },
      stopped: false,
      kept,
    };
    this.#exchange = exchange;
    this.#report("submitted");
    // Sent any sooner, this turn would interrupt the stopped one, and the model would forget what was kept.
    await this.#stopping;
    if (!exchange.stopped) await this.#read(exchange);
  }

  async #read(exchange: Exchange<Metadata>): Promise<void> {
    const report = (status: ChatStatus, error?: ChatError) => {
      if (this.#exchange === exchange && !exchange.stopped) this.#report(status, error);
    };
    try {
      for await (const chunk of exchange.turn.events()) {
        if (exchange.kept && this.#exchange === exchange) this.set({ messages: exchange.kept });
        exchange.kept = undefined;
        const notes = chunk.type === "annotation" ? chunk.data : undefined;
        exchange.answer = { ...applyChunk(exchange.answer, chunk), ...notes };
        this.#show(exchange);
        if (exchange.answer.rounds.length && this.state.status === "submitted") report("streaming");
      }
    } catch (cause) {
      return report("error", ChatError.from(cause));
    }
    const { status, error } = exchange.answer;
    if (status === "live") exchange.answer = { ...exchange.answer, status: "done" };
    this.#show(exchange);
    this.set({});
    if (error) report("error", new ChatError("HTTP", error.message, { ...error }));
    else if (status === "aborted")
      report("error", new ChatError("ABORT", "The answer was stopped elsewhere."));
    else report("ready");
  }

  /** An answer joins the list once it has something to show. A stopped one is still updated to its end. */
  #show(exchange: Exchange<Metadata>): void {
    const { id, answer } = exchange;
    const { messages } = this.state;
    const metadata = answer as Partial<Metadata & Answer>;
    const message = { id, role: "assistant" as const, content: answerText(answer), metadata };
    const position = messages.findLastIndex((shown) => shown.id === id);
    if (position >= 0) this.setBatched({ messages: messages.with(position, message) });
    else if (this.#exchange === exchange && answer.rounds.length)
      this.set({ messages: [...messages, message] });
  }

  #report(status: ChatStatus, error: ChatError | null = null): void {
    const changed = status !== this.state.status;
    this.set({ status, error });
    if (changed) this.options.onStatusChange?.(status);
  }
}
