import { type Answer, answerText, applyChunk, NO_ANSWER_YET, withoutCall } from "./answer.ts";
import { resumeTurn, setFeedback, undoTurn, uploadAttachment } from "./api.ts";
import { ToolRunner, toolFor, toolResult } from "./clientTools.ts";
import { ChatError } from "./errors.ts";
import { readHistory } from "./history.ts";
import { newId } from "./http.ts";
import type { ChatMessage, ChatOptions, ChatState, ChatStatus, SendOptions } from "./options.ts";
import { ask, type Choices, choicesOf, regenerate } from "./questions.ts";
import { Queue } from "./queue.ts";
import { Store } from "./store.ts";
import { Turn } from "./turn.ts";
import type { Decision, Feedback, OpenCall, Undone } from "./types.ts";

/** One question and the turn that answers it. */
interface Exchange<Metadata> {
  turn: Turn;
  overrides: SendOptions<Metadata>;
  /** The id of the assistant's message in the list. */
  id: string;
  answer: Answer;
  /** Settles with the chat's id when the turn has started, or without one if its request has failed. */
  chatId: Promise<string | undefined>;
  onChatId: (id: string | undefined) => void;
  tools: ToolRunner;
  reading: boolean;
  stopped: boolean;
  /** The list without the answer that this one replaces. That stays until the turn starts, as on the server. */
  kept?: ChatMessage<Metadata>[];
}

const NO_CALLS: OpenCall[] = [];

/** All that `useChat` does, with no React in it. */
export class Conversation<Metadata = Record<string, unknown>> extends Store<ChatState<Metadata>> {
  url: string;
  options: ChatOptions<Metadata>;
  #exchange: Exchange<Metadata> | undefined;
  readonly #queue = new Queue<Metadata>((queued) => this.set({ queued }));
  /** Settles when the server has ended the last stopped turn. */
  #stopping: Promise<unknown> = Promise.resolve();
  /** The load whose result is still wanted. */
  #loading: Promise<unknown> | undefined;

  constructor(url: string, options: ChatOptions<Metadata> = {}) {
    const sessionId = options.sessionId ?? newId();
    super({ messages: [], status: "ready", error: null, sessionId, calls: NO_CALLS, queued: [] });
    this.url = url;
    this.options = options;
  }

  /**
   * Stops any live answer, and resolves when the new one has ended. A failure goes to `error`.
   * A question that is queued stops nothing, and resolves once the server holds it.
   */
  readonly sendMessage = async (text: string, overrides: SendOptions<Metadata> = {}): Promise<void> => {
    const { attachments } = overrides;
    if (!text.trim() && !attachments?.length) return;
    if (this.#loading) {
      const { sessionId } = this.state;
      await this.#loading;
      if (sessionId !== this.state.sessionId) return;
    }
    const metadata = { ...this.options.metadata, ...overrides.metadata } as Partial<Metadata & Answer>;
    const question = { id: newId(), role: "user" as const, content: text, attachments, metadata };
    const choices = this.#choices(overrides);
    if (this.#queue.first || (this.#live() && choices.ifBusy === "queue")) {
      return this.#queue.add({ question, overrides, choices }, this.#exchange?.chatId);
    }
    this.abortRequest();
    await this.#put(question, overrides);
  };

  /** Ends the live turn. If text has come, it stays and the model remembers it. */
  readonly abortRequest = (): void => {
    const exchange = this.#live();
    if (!exchange) return;
    exchange.stopped = true;
    const stopped = exchange.turn.stop(answerText(exchange.answer) !== "").catch((cause) => {
      if (this.#exchange === exchange) this.#report("error", ChatError.from(cause));
    });
    this.#stopping = Promise.all([this.#stopping, stopped]);
    this.#report("ready");
    void stopped.then(() => this.#goOnAfter(exchange));
  };

  /** Goes on with an answer whose connection was lost, or else answers the last question anew. */
  readonly retry = async (): Promise<void> => {
    const { status, error, messages } = this.state;
    const [exchange, live] = [this.#exchange, this.#live()];
    if (status !== "ready" && status !== "error") return;
    if (live && (live.turn.id || error?.transient)) return this.#takeUp(live);
    const position = messages.findLastIndex((message) => message.role === "user");
    if (position < 0) return error && this.options.loadHistory ? this.load() : undefined;
    const kept = messages.slice(0, position + 1);
    const overrides = exchange?.overrides ?? {};
    const questionId = exchange?.answer.questionId ?? messages[position + 1]?.metadata?.questionId;
    const choices = { ...this.#choices(overrides), ifBusy: "interrupt" as const };
    const turn = questionId ? regenerate(choices, questionId) : ask(choices, this.state.sessionId, kept);
    await this.#begin(turn, overrides, kept, questionId);
  };

  /** Shows the stored chat and takes up its live turn, with the calls that it waits for. */
  readonly load = async (): Promise<void> => {
    if (this.#live() || this.#queue.first) return;
    const loading: Promise<void> = readHistory<Metadata>(this.#choices(), this.state.sessionId).then(
      ({ messages, liveTurnId }) => {
        if (this.#loading !== loading) return;
        this.#loading = this.#exchange = undefined;
        this.set({ messages });
        if (liveTurnId) void this.#followStored(liveTurnId);
        else this.#report("ready");
      },
      (cause) => {
        if (this.#loading !== loading) return;
        this.#loading = undefined;
        this.#report("error", ChatError.from(cause));
      },
    );
    this.#loading = loading;
    await loading;
  };

  readonly approve = (callId: string) => this.#decide({ id: callId, approve: true });

  /** The model is told the reason. */
  readonly deny = (callId: string, reason?: string) => this.#decide({ id: callId, approve: false, reason });

  readonly addToolResult = (callId: string, result: unknown, isError = false) =>
    this.#decide(toolResult(callId, result, isError));

  /** Takes back one of `queued`. */
  readonly cancelQueued = (id: string): Promise<void> =>
    this.#queue.cancel(id).catch((cause) => this.set({ error: ChatError.from(cause) }));

  /** Stores a file, for a question's `attachments`. */
  readonly upload = (file: File, signal?: AbortSignal) => uploadAttachment(this.#choices(), file, signal);

  /** Restores the notes that an answer in the list has changed. */
  readonly undo = async (id: string): Promise<Undone> =>
    undoTurn(this.#choices(), this.#stored(id, "turnId"));

  /** Rates an answer in the list. Null takes the rating back. */
  readonly rate = async (id: string, rating: Feedback["rating"] | null, comment?: string): Promise<void> => {
    const feedback = rating ? { rating, comment } : undefined;
    await setFeedback(this.#choices(), this.#stored(id, "messageId"), feedback ?? null);
    const rated = (message: ChatMessage<Metadata>) =>
      ({ ...message, metadata: { ...message.metadata, feedback } }) as ChatMessage<Metadata>;
    this.set({ messages: this.state.messages.map((each) => (each.id === id ? rated(each) : each)) });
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

  /** Ends the live turn and those behind it. One that waits for its user stays, for `load` to find. */
  close(): void {
    const turn = this.#exchange?.turn;
    if (!this.state.calls.length) {
      for (const { id } of this.state.queued) void this.cancelQueued(id);
      this.abortRequest();
    }
    this.#queue.clear();
    this.#loading = this.#exchange = undefined;
    void this.#stopping.then(() => turn?.close());
  }

  #live(): Exchange<Metadata> | undefined {
    const exchange = this.#exchange;
    return exchange?.answer.status === "live" && !exchange.stopped ? exchange : undefined;
  }

  #choices(overrides?: SendOptions<Metadata>): Choices<Metadata> {
    return choicesOf(this.url, this.options, overrides);
  }

  #stored(id: string, field: "turnId" | "messageId"): string {
    const value = this.state.messages.find((message) => message.id === id)?.metadata?.[field];
    if (typeof value !== "string") throw new ChatError("UNKNOWN", "The list has no such stored answer.");
    return value;
  }

  /** Adds a question to the list, and reads its answer. */
  #put(question: ChatMessage<Metadata>, overrides: SendOptions<Metadata>, turnId?: string): Promise<void> {
    const [messages, choices] = [[...this.state.messages, question], this.#choices(overrides)];
    this.set({ messages });
    const turn = turnId ? Turn.follow(choices, turnId) : ask(choices, this.state.sessionId, messages);
    return this.#begin(turn, overrides);
  }

  async #followStored(turnId: string): Promise<void> {
    const following = this.#begin(Turn.follow(this.#choices(), turnId), {});
    const exchange = this.#exchange;
    await following;
    // Questions that were queued before the page was loaded start now.
    if (this.#exchange === exchange && this.state.status === "ready" && !exchange?.stopped) await this.load();
  }

  /** Starts the oldest queued question, now that this exchange is over. */
  async #goOnAfter(exchange: Exchange<Metadata>): Promise<void> {
    exchange.onChatId(undefined);
    while (this.#exchange === exchange && this.#queue.first) {
      const next = this.#queue.first;
      const turnId = await next.turnId;
      if (this.#exchange !== exchange || this.#queue.first !== next) continue;
      this.#queue.remove(next);
      return this.#put(next.question, next.overrides, turnId);
    }
  }

  async #decide(decision: Decision): Promise<void> {
    const exchange = this.#live();
    if (!exchange?.turn.id) return;
    try {
      await resumeTurn(this.#choices(exchange.overrides), exchange.turn.id, [decision]);
    } catch (cause) {
      // The status stays: the turn still waits, or its stream tells how it went on.
      if (this.#exchange === exchange) this.set({ error: ChatError.from(cause) });
      return;
    }
    if (this.#live() !== exchange) return;
    exchange.answer = withoutCall(exchange.answer, decision.id);
    this.#show(exchange);
    if (exchange.reading) this.#report(this.#progress(exchange));
    else void this.#takeUp(exchange);
  }

  async #begin(
    turn: Turn,
    overrides: SendOptions<Metadata>,
    kept?: ChatMessage<Metadata>[],
    questionId?: string,
  ): Promise<void> {
    let onChatId: Exchange<Metadata>["onChatId"] = () => {};
    const chatId = new Promise<string | undefined>((resolve) => {
      onChatId = resolve;
    });
    const answer = { ...NO_ANSWER_YET, questionId };
    const exchange = {
      ...{ turn, overrides, id: newId(), answer, chatId, onChatId, kept },
      ...{ tools: new ToolRunner(), reading: false, stopped: false },
    };
    this.#exchange = exchange;
    this.#report("submitted");
    // Sent any sooner, this turn would interrupt the stopped one, and the model would forget what was kept.
    await this.#stopping;
    if (!exchange.stopped) await this.#read(exchange);
  }

  /** Goes on with a live turn, after its stream or the result of one of its tools could not get through. */
  async #takeUp(exchange: Exchange<Metadata>): Promise<void> {
    exchange.turn.options = this.#choices(exchange.overrides);
    this.#report(exchange.reading || exchange.answer.waiting ? this.#progress(exchange) : "submitted");
    this.#runTools(exchange);
    if (!exchange.reading) await this.#read(exchange);
  }

  async #read(exchange: Exchange<Metadata>): Promise<void> {
    const report = (status: ChatStatus, error?: ChatError) => {
      if (this.#exchange === exchange && !exchange.stopped) this.#report(status, error);
    };
    exchange.reading = true;
    try {
      for await (const chunk of exchange.turn.events()) {
        if (exchange.kept && this.#exchange === exchange) this.set({ messages: exchange.kept });
        exchange.kept = undefined;
        const before = exchange.answer;
        const notes = chunk.type === "annotation" ? chunk.data : undefined;
        exchange.answer = { ...applyChunk(before, chunk), ...notes };
        this.#show(exchange);
        if (chunk.type === "turn_started") exchange.onChatId(chunk.chat_id);
        if (chunk.type === "turn_waiting") this.#runTools(exchange);
        const begins = exchange.answer.rounds.length && this.state.status === "submitted";
        if (begins || exchange.answer.waiting !== before.waiting) report(this.#progress(exchange));
      }
    } catch (cause) {
      const error = ChatError.from(cause);
      // A question that was refused is over, and must not hold up the next.
      const isRefused = !exchange.turn.id && !error.transient && !exchange.stopped;
      if (isRefused) exchange.answer = { ...exchange.answer, status: "failed" };
      report("error", error);
      if (isRefused) void this.#goOnAfter(exchange);
      return;
    } finally {
      exchange.reading = false;
    }
    const { status, error } = exchange.answer;
    if (status === "live") exchange.answer = { ...exchange.answer, status: "done" };
    this.#show(exchange);
    this.set({});
    if (error) report("error", new ChatError("HTTP", error.message, { ...error }));
    else if (status === "aborted")
      report("error", new ChatError("ABORT", "The answer was stopped elsewhere."));
    else report("ready");
    void this.#goOnAfter(exchange);
  }

  #runTools(exchange: Exchange<Metadata>): void {
    const { turn, answer, tools } = exchange;
    const choices = this.#choices(exchange.overrides);
    if (!turn.id || !answer.waiting?.calls.some((call) => toolFor(call, choices.tools))) return;
    const isLive = () => this.#live() === exchange;
    tools.answer(choices, turn.id, isLive).catch((cause) => {
      if (isLive()) this.#report("error", ChatError.from(cause));
    });
  }

  #callsForThePage(exchange: Exchange<Metadata> | undefined): OpenCall[] {
    const { tools } = this.#choices(exchange?.overrides);
    const calls = exchange?.answer.waiting?.calls.filter((call) => !toolFor(call, tools));
    return calls?.length ? calls : NO_CALLS;
  }

  #progress(exchange: Exchange<Metadata>): ChatStatus {
    return this.#callsForThePage(exchange).length ? "waiting" : "streaming";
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
    this.set({ status, error, calls: this.#callsForThePage(this.#live()) });
    if (changed) this.options.onStatusChange?.(status);
  }
}
