import { type Answer, answerText, applyChunk, toolsUsed, withoutCall } from "./answer.ts";
import { getTurn, listHeldTurns, resumeTurn, setFeedback, undoTurn, uploadAttachment } from "./api.ts";
import { toolFor, toolResult } from "./clientTools.ts";
import { ChatError } from "./errors.ts";
import { type Exchange, type ExchangeStart, newExchange } from "./exchange.ts";
import { findChat, type History, joined, NO_HISTORY, readHistory, type Shown } from "./history.ts";
import { newId } from "./http.ts";
import type { ChatMessage, ChatOptions, ChatState, ChatStatus, ReadOptions, SendOptions } from "./options.ts";
import { askInChat, askInSession, type Choices, choicesOf, edit, regenerate } from "./questions.ts";
import { Queue } from "./queue.ts";
import { Store } from "./store.ts";
import { Turn } from "./turn.ts";
import type { Decision, Feedback, HeldTurn, OpenCall, Undone } from "./types.ts";

type Stored<Metadata> = History<Metadata> & { chatId: string | null; held: HeldTurn[] };

const NO_CALLS: OpenCall[] = [];
/** A queued question that can go back to the input does so soon, and is not sent late without its user. */
const MOST_QUEUE_RETRIES = 2;

const hasOutcome = (answer: Answer) => answerText(answer) !== "" || toolsUsed(answer).length > 0;

/**
 * A chat on show: its messages, its live turn, and what a user can do to them. `useChat` wraps it.
 * `upload`, `rate`, `undo`, `refresh` and `loadOlder` reject when they fail. A failed turn goes to `error`.
 */
export class Conversation<Metadata = Record<string, unknown>> extends Store<ChatState<Metadata>> {
  url: string;
  options: ChatOptions<Metadata>;
  #exchange: Exchange<Metadata> | undefined;
  #queue = this.#newQueue();
  /** Settles when the server has ended the last stopped turn. */
  #stopping: Promise<unknown> = Promise.resolve();
  /** The `load` that a question must wait for. */
  #loading: Promise<unknown> | undefined;
  /** Counts the reads of the chat and the exchanges. A read is dropped if another of either began after it. */
  #epoch = 0;
  #olderCursor: string | null = null;

  constructor(url: string, options: ChatOptions<Metadata> = {}) {
    super({
      ...{ sessionId: options.sessionId ?? newId(), chatId: options.chatId ?? null },
      ...{ messages: [], hasOlder: false, queued: [] },
      ...{ status: "ready", error: null, liveAnswer: null, reconnecting: null, calls: NO_CALLS },
    });
    this.url = url;
    this.options = options;
  }

  /**
   * Stops any live answer, and resolves when the new one has ended. A failure goes to `error`.
   * A question that is queued stops nothing, and resolves once the server holds it.
   */
  readonly sendMessage = async (text: string, overrides: SendOptions<Metadata> = {}): Promise<void> => {
    if (!text.trim() && !overrides.attachments?.length) return;
    if (this.#loading) {
      const { sessionId } = this.state;
      await this.#loading;
      if (sessionId !== this.state.sessionId) return;
    }
    const question = this.#question(text, overrides);
    if (this.#queue.first || (this.#live() && this.#choices(overrides).ifBusy === "queue")) {
      return this.#queue.add({ question, overrides }, this.state.chatId ?? this.#exchange?.chatId);
    }
    this.#stop();
    await this.#put(question, overrides);
  };

  /** Asks a loaded question in other words. It and all that followed it become another version. */
  readonly edit = async (id: string, text: string, overrides: SendOptions<Metadata> = {}): Promise<void> => {
    const question = this.#question(text, overrides);
    const kept = [...this.#above(id), question];
    this.#stop();
    await this.#begin({ turn: edit(this.#choices(overrides), id, question), overrides, question, kept });
  };

  /** Makes another version of a loaded answer. */
  readonly regenerate = async (id: string, overrides: SendOptions<Metadata> = {}): Promise<void> => {
    const kept = this.#above(id);
    this.#stop();
    await this.#begin({ turn: regenerate(this.#choices(overrides), id), overrides, kept });
  };

  /**
   * Ends the live turn, but not those queued behind it. If text has come or a tool has run, that stays and the
   * model remembers it. A stopped question is never posted again. If the reply to its request is lost, a turn
   * that did start runs to its end, or until the next message interrupts it.
   */
  readonly abortRequest = (): void => {
    const exchange = this.#live();
    if (!exchange) return;
    exchange.withdrawn = !hasOutcome(exchange.answer);
    // The gateway may be down or hung, so a question that it has not confirmed does not wait for it.
    if (!exchange.turn.id) this.#handBack(exchange);
    this.#stop();
  };

  /** Goes on with an answer whose connection was lost, or else answers the last question anew. */
  readonly retry = async (): Promise<void> => {
    const { status, error, messages } = this.state;
    const [exchange, live] = [this.#exchange, this.#live()];
    if (status !== "ready" && status !== "error") return;
    if (live && (live.turn.id || error?.transient)) return this.#takeUp(live);
    if (!live && this.#queue.first) return this.load();
    const position = messages.findLastIndex((message) => message.role === "user");
    if (position < 0) return error && this.options.loadHistory ? this.load() : undefined;
    const kept = messages.slice(0, position + 1);
    const overrides = exchange?.overrides ?? {};
    const questionId = exchange?.answer.questionId ?? messages[position + 1]?.metadata?.questionId;
    const choices = { ...this.#choices(overrides), ifBusy: "interrupt" as const };
    const turn = questionId ? regenerate(choices, questionId) : this.#ask(choices, kept);
    await this.#begin({ turn, overrides, kept, questionId });
  };

  /** Shows the stored chat and takes up its live turn, with its open calls and the questions behind it. */
  readonly load = async (): Promise<void> => {
    if (this.#live()) return;
    const loading: Promise<void> = this.#readAgain(() => this.#report("ready")).then(() => {
      if (this.#loading === loading) this.#loading = undefined;
    });
    this.#loading = loading;
    await loading;
  };

  /**
   * Like `load`, for a chat that may have changed elsewhere: it holds up no question, tries once, and rejects
   * if that fails. With `backTo` it reads as far back as that message. During a live turn it reads only
   * `queued` and `calls`. Call it when the feed sends `chat.changed`.
   */
  readonly refresh = async (options: ReadOptions = {}): Promise<void> => {
    // Until then the gateway would name the stopped turn as live.
    await this.#stopping;
    const [live, { chatId }] = [this.#live(), this.state];
    const choices = { ...this.#choices(), maxRetries: 0 };
    const epoch = ++this.#epoch;
    if (!live) {
      const stored = await this.#readNewest(choices, options);
      if (this.#epoch === epoch) this.#showStored(stored, stored.held.length > 0);
    } else if (chatId && live.turn.id) {
      await this.#dropSettledCalls(live, choices);
      const held = await this.#queue.whenSettled(() => listHeldTurns(choices, chatId, options.signal));
      if (this.#epoch !== epoch) return;
      if (this.#live() !== live) return this.refresh(options);
      // A turn that is no longer held may have been taken back, or may have started. Only the chat tells which.
      live.readsAfter ||= held.length > 0 || Boolean(this.#queue.first);
      this.#queue.showHeld(held);
    }
  };

  /** Puts the page of messages before the oldest one into the list. */
  readonly loadOlder = async (): Promise<void> => {
    const [{ chatId }, cursor] = [this.state, this.#olderCursor];
    if (!chatId || !cursor) return;
    const older = await readHistory<Metadata>({ ...this.#choices(), maxRetries: 0 }, chatId, { cursor });
    if (cursor !== this.#olderCursor) return;
    const exchange = this.#exchange;
    if (exchange?.kept) exchange.kept = [...older.messages, ...exchange.kept];
    this.#list({ ...older, messages: [...older.messages, ...this.state.messages] });
  };

  /**
   * Approves one of `calls`. The turn continues once all are decided. Resolves with whether the server took the
   * decision. If not, the reason goes to `error`.
   */
  readonly approve = (callId: string, overrides?: SendOptions<Metadata>) =>
    this.#decide({ id: callId, approve: true }, overrides);

  /** Like `approve`, but denies the call. The model is told the reason. */
  readonly deny = (callId: string, reason?: string, overrides?: SendOptions<Metadata>) =>
    this.#decide({ id: callId, approve: false, reason }, overrides);

  /** Gives the result of one of `calls`, for a tool that has no `run`. */
  readonly addToolResult = (callId: string, result: unknown, isError = false) =>
    this.#decide(toolResult(callId, result, isError));

  /** Takes back one of `queued`, and hands it to `onUnsent`. If that fails or is too late, `error` says so. */
  readonly cancelQueued = async (id: string): Promise<void> => {
    const queue = this.#queue;
    try {
      const question = await queue.cancel(id);
      if (question) this.options.onUnsent?.(question);
    } catch (cause) {
      this.set({ error: ChatError.from(cause) });
      // The question is back in the queue, and the turn before it may have ended meanwhile.
      if (queue === this.#queue && queue.first && !this.#live()) void this.#goOnAfter(this.#exchange);
    }
  };

  /** Stores a file, for a question's `attachments`. */
  readonly upload = (file: File, signal?: AbortSignal) => uploadAttachment(this.#choices(), file, signal);

  /** Restores the notes that an answer in the list has changed. */
  readonly undo = async (id: string): Promise<Undone> => {
    const undone = await undoTurn(this.#choices(), this.#stored(id, "turnId"));
    this.#amend(id, { changedNotes: undone.skipped });
    return undone;
  };

  /** Rates an answer in the list. Null takes the rating back. With `share`, admins may inspect its turn. */
  readonly rate = async (
    id: string,
    rating: Feedback["rating"] | null,
    comment?: string,
    { share, ...overrides }: Pick<Feedback, "share"> & SendOptions<Metadata> = {},
  ): Promise<void> => {
    const feedback = rating ? { rating, comment, share } : undefined;
    await setFeedback(this.#choices(overrides), this.#stored(id, "messageId"), feedback ?? null);
    this.#amend(id, { feedback });
  };

  /** Replaces the list, and may move to another chat. It stops a live answer, unless that is `waiting`. */
  readonly setMessages = (messages: ChatMessage<Metadata>[], sessionId = this.state.sessionId): void => {
    this.close();
    if (sessionId !== this.state.sessionId) this.set({ sessionId, chatId: null });
    this.#list({ messages, olderCursor: null });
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
      this.#stop();
    }
    this.#letGo();
    void this.#stopping.then(() => turn?.close());
  }

  /**
   * Stops reading, and leaves the live turn and those behind it to go on, for `load` to find. Questions that the
   * server does not have are handed back.
   */
  async detach(): Promise<void> {
    const [exchange, queue] = [this.#live(), this.#queue];
    this.#letGo();
    if (exchange) {
      this.#report("ready");
      // Only the reply to a request that is on its way tells whether the question was stored.
      await exchange.turn.withdraw();
      exchange.turn.close();
      exchange.onChatId(undefined);
      if (!exchange.turn.id) this.#handBack(exchange);
    }
    for (const question of await queue.notHeld()) this.options.onUnsent?.(question);
  }

  #letGo(): void {
    this.#queue = this.#newQueue();
    this.#loading = this.#exchange = undefined;
    this.#epoch++;
    this.set({ queued: [] });
  }

  /** A queue that was let go of still sends what it has, but no longer shows. */
  #newQueue(): Queue<Metadata> {
    const queue: Queue<Metadata> = new Queue({
      choices: (overrides) => {
        const choices = this.#choices(overrides);
        const maxRetries = Math.min(choices.maxRetries ?? Infinity, MOST_QUEUE_RETRIES);
        return this.options.onUnsent ? { ...choices, maxRetries } : choices;
      },
      onChange: (queued) => {
        if (queue === this.#queue) this.set({ queued });
      },
      onRefusal: (question, error) => {
        if (!this.options.onUnsent) return false;
        this.set({ error });
        this.options.onUnsent(question, error);
        return true;
      },
    });
    return queue;
  }

  #stop(): void {
    const exchange = this.#live();
    if (!exchange) return;
    exchange.stopped = true;
    const stopped = exchange.turn.stop(hasOutcome(exchange.answer)).then(
      () => void this.#goOnAfter(exchange),
      (cause) => {
        // The turn runs on, and can be stopped again.
        exchange.stopped = exchange.withdrawn = false;
        if (this.#exchange === exchange) this.#report("error", ChatError.from(cause));
      },
    );
    this.#stopping = Promise.all([this.#stopping, stopped]);
    this.#report("ready");
  }

  #handBack(exchange: Exchange<Metadata>, refusal?: ChatError): void {
    const { question, turn } = exchange;
    if (!question || !this.options.onUnsent) return;
    exchange.question = undefined;
    if (!turn.id) this.set({ messages: this.state.messages.filter((each) => each !== question) });
    this.options.onUnsent(question, refusal);
  }

  #live(): Exchange<Metadata> | undefined {
    const exchange = this.#exchange;
    return exchange?.answer.status === "live" && !exchange.stopped ? exchange : undefined;
  }

  #choices(overrides?: SendOptions<Metadata>): Choices<Metadata> {
    const choices = choicesOf(this.url, this.options, overrides);
    const onConnectionLost = (error: ChatError) => {
      if (this.#live()) this.set({ reconnecting: error });
      choices.onConnectionLost?.(error);
    };
    return { ...choices, onConnectionLost };
  }

  #question(content: string, { attachments, metadata: own }: SendOptions<Metadata>): ChatMessage<Metadata> {
    const metadata = { ...this.options.metadata, ...own } as Partial<Metadata & Answer>;
    return { id: newId(), role: "user", content, attachments, metadata };
  }

  #ask(choices: Choices<Metadata>, messages: ChatMessage<Metadata>[]): Turn {
    return this.options.chatId === undefined
      ? askInSession(choices, this.state.sessionId, messages)
      : askInChat(choices, this.state.chatId, messages);
  }

  #above(id: string): ChatMessage<Metadata>[] {
    const position = this.state.messages.findIndex((message) => message.id === id && message.version);
    if (position < 0) throw new ChatError("UNKNOWN", "The list has no such loaded message.");
    return this.state.messages.slice(0, position);
  }

  #amend(id: string, change: Partial<Answer>): void {
    const amended = (message: ChatMessage<Metadata>) =>
      ({ ...message, metadata: { ...message.metadata, ...change } }) as ChatMessage<Metadata>;
    this.set({ messages: this.state.messages.map((each) => (each.id === id ? amended(each) : each)) });
  }

  #list({ messages, olderCursor }: Shown<Metadata>): void {
    this.#olderCursor = olderCursor;
    this.set({ messages, hasOlder: Boolean(olderCursor) });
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
    const turn = turnId ? Turn.follow(choices, turnId) : this.#ask(choices, messages);
    return this.#begin({ turn, overrides, question });
  }

  #readNewest(choices: Choices<Metadata>, options: ReadOptions = {}): Promise<Stored<Metadata>> {
    return this.#queue.whenSettled(async () => {
      const isNamedBySession = this.options.chatId === undefined;
      const chatId = isNamedBySession ? await findChat(choices, this.state.sessionId) : this.state.chatId;
      if (!chatId) return { ...NO_HISTORY, chatId: null, held: [] };
      const history = await readHistory<Metadata>(choices, chatId, options);
      // A chat holds turns only behind a live one.
      const held = history.liveTurnId ? await listHeldTurns(choices, chatId, options.signal) : [];
      return { ...history, chatId, held };
    });
  }

  /** Reads and shows the stored chat. A failure goes to `error`. */
  async #readAgain(onIdle?: () => void): Promise<void> {
    const epoch = ++this.#epoch;
    try {
      const stored = await this.#readNewest(this.#choices());
      if (this.#epoch !== epoch) return;
      // A queued turn may have started between the two reads, and be in neither.
      this.#showStored(stored, true);
      if (!stored.liveTurnId) onIdle?.();
    } catch (cause) {
      if (this.#epoch === epoch) this.#report("error", ChatError.from(cause));
    }
  }

  /** Shows a chat as it was read, and takes up its live turn. */
  #showStored({ chatId, liveTurnId, held, ...newest }: Stored<Metadata>, readsAfter: boolean): void {
    this.#exchange = undefined;
    this.set({ chatId });
    this.#queue.showHeld(held);
    this.#list(joined({ messages: this.state.messages, olderCursor: this.#olderCursor }, newest));
    if (!liveTurnId) return void this.#goOnAfter(undefined);
    const question = this.state.messages.findLast(({ role }) => role === "user");
    const turn = Turn.follow(this.#choices(), liveTurnId);
    void this.#begin({ turn, overrides: {}, question, isFound: true, readsAfter });
  }

  /** Starts the oldest queued question, now that this exchange is over. */
  async #goOnAfter(exchange: Exchange<Metadata> | undefined): Promise<void> {
    exchange?.onChatId(undefined);
    if (this.#exchange === exchange && exchange?.readsAfter) return this.#readAgain();
    while (this.#exchange === exchange && this.#queue.first) {
      const next = this.#queue.first;
      await next.asked;
      if (this.#exchange !== exchange || this.#queue.first !== next) continue;
      this.#queue.remove(next);
      return this.#put(next.question, next.overrides, next.turnId);
    }
  }

  async #decide(decision: Decision, overrides?: SendOptions<Metadata>): Promise<boolean> {
    const exchange = this.#live();
    if (!exchange?.turn.id) return false;
    try {
      await resumeTurn(this.#choices({ ...exchange.overrides, ...overrides }), exchange.turn.id, [decision]);
    } catch (cause) {
      // The status stays: the turn still waits, or its stream tells how it went on.
      if (this.#exchange === exchange) this.set({ error: ChatError.from(cause) });
      return false;
    }
    this.#settle(exchange, [decision]);
    return true;
  }

  /** The stream does not tell when one call of several is settled, so the turn is asked which are open. */
  async #dropSettledCalls(exchange: Exchange<Metadata>, choices: Choices<Metadata>): Promise<void> {
    const shown = this.#callsForThePage(exchange);
    if (!shown.length || !exchange.turn.id) return;
    const { calls: open } = await getTurn(choices, exchange.turn.id);
    // A call that has come meanwhile is newer than this reply, even if it has the id of an earlier one.
    const settled = this.#callsForThePage(exchange).filter(
      (call) => shown.includes(call) && !open?.some(({ id }) => id === call.id),
    );
    if (settled.length) this.#settle(exchange, settled);
  }

  #settle(exchange: Exchange<Metadata>, calls: { id: string }[]): void {
    if (this.#live() !== exchange) return;
    for (const { id } of calls) exchange.answer = withoutCall(exchange.answer, id);
    this.#show(exchange);
    if (exchange.reading) this.#report(this.#progress(exchange));
    else void this.#takeUp(exchange);
  }

  async #begin(start: ExchangeStart<Metadata>): Promise<void> {
    const exchange = newExchange(start);
    this.#exchange = exchange;
    this.#epoch++;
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
        if (chunk.type === "turn_started") {
          exchange.onChatId(chunk.chat_id);
          if (this.#exchange === exchange) this.set({ chatId: chunk.chat_id });
        }
        if (chunk.type === "turn_waiting") {
          this.#runTools(exchange);
          // If this fails, a settled call stays on show, and the server refuses a decision on it.
          if (exchange.isFound) this.#dropSettledCalls(exchange, this.#choices()).catch(() => {});
        }
        const begins = exchange.answer.rounds.length && this.state.status === "submitted";
        if (begins || exchange.answer.waiting !== before.waiting) report(this.#progress(exchange));
      }
    } catch (cause) {
      const error = ChatError.from(cause);
      // A question that was refused is over, and must not hold up the next.
      const isRefused = !exchange.turn.id && !error.transient && !exchange.stopped;
      if (isRefused) {
        exchange.answer = { ...exchange.answer, status: "failed" };
        this.#handBack(exchange, error);
      }
      report("error", error);
      if (isRefused) void this.#goOnAfter(exchange);
      return;
    } finally {
      exchange.reading = false;
    }
    const { status, error, turnId } = exchange.answer;
    if (status === "live") exchange.answer = { ...exchange.answer, status: "done" };
    this.#show(exchange);
    this.set({});
    // The turn may have ended by itself, or run a tool, before the gateway heard of the stop.
    if (exchange.withdrawn && status === "aborted" && !toolsUsed(exchange.answer).length)
      this.#handBack(exchange);
    if (error) report("error", new ChatError("HTTP", error.message, { ...error, turnId }));
    else if (status === "aborted")
      report("error", new ChatError("ABORT", "The answer was stopped elsewhere.", { turnId }));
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
    if (this.#live() === exchange) this.setBatched({ liveAnswer: answer, reconnecting: null });
    if (position >= 0) this.setBatched({ messages: messages.with(position, message) });
    else if (this.#exchange === exchange && answer.rounds.length)
      this.set({ messages: [...messages, message] });
  }

  #report(status: ChatStatus, error: ChatError | null = null): void {
    const changed = status !== this.state.status;
    const live = this.#live();
    const liveAnswer = live?.answer ?? null;
    this.set({ status, error, liveAnswer, reconnecting: null, calls: this.#callsForThePage(live) });
    if (changed) this.options.onStatusChange?.(status);
  }
}
