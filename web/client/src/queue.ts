import { abortTurn } from "./api.ts";
import { ChatError } from "./errors.ts";
import type { ChatMessage, QueuedMessage, SendOptions } from "./options.ts";
import { type Choices, hold } from "./questions.ts";
import type { HeldTurn } from "./types.ts";

export interface Queued<Metadata> {
  question: ChatMessage<Metadata>;
  overrides: SendOptions<Metadata>;
  /** The turn that the server holds for it. It has none until then, or if the server does not take it. */
  turnId?: string | undefined;
  /** Settles when `turnId` is final. */
  asked?: Promise<void>;
}

interface Owner<Metadata> {
  choices(overrides: SendOptions<Metadata>): Choices<Metadata>;
  onChange(queued: QueuedMessage<Metadata>[]): void;
  /** Returns whether it takes the question back. If not, the question stays, to be sent when its time comes. */
  onRefusal(question: ChatMessage<Metadata>, refusal: ChatError): boolean;
}

/** The questions that stand behind a chat's live turn, oldest first. */
export class Queue<Metadata> {
  #items: Queued<Metadata>[] = [];
  /** Settles when the server has answered all that this page has asked of it. Each request replaces it. */
  #requests: Promise<unknown> = Promise.resolve();
  readonly #owner: Owner<Metadata>;

  constructor(owner: Owner<Metadata>) {
    this.#owner = owner;
  }

  get first(): Queued<Metadata> | undefined {
    return this.#items[0];
  }

  /** Resolves once the server holds the question, or it is clear that it will not. */
  add(item: Queued<Metadata>, chat: string | Promise<string | undefined> | undefined): Promise<void> {
    // It waits for the one before it, so that the server gets them in order.
    item.asked = Promise.all([chat, this.#items.at(-1)?.asked]).then(([chatId]) => this.#hold(item, chatId));
    this.#set([...this.#items, item]);
    return this.#track(item.asked);
  }

  /**
   * Takes a question out, and ends the turn that the server holds for it. Resolves with the question, unless
   * there is none such. Rejects if it had already started, or if the server still holds it.
   */
  cancel(id: string): Promise<ChatMessage<Metadata> | undefined> {
    return this.#track(this.#cancel(id));
  }

  /** Takes a question out, and leaves its turn alone. */
  remove(item: Queued<Metadata>): void {
    this.#set(this.#items.filter((each) => each !== item));
  }

  /** Runs `read`, and runs it again if it may have missed one of this page's own changes to the queue. */
  async whenSettled<T>(read: () => Promise<T>): Promise<T> {
    for (;;) {
      const requests = this.#requests;
      await requests;
      const result = await read();
      if (requests === this.#requests) return result;
    }
  }

  /** Shows the turns that the server holds, whoever sent them, before the questions that it did not take. */
  showHeld(turns: HeldTurn[]): void {
    const held = turns.map(
      ({ id, message: content, attachments }): Queued<Metadata> =>
        this.#items.find(({ turnId }) => turnId === id) ?? {
          question: { id, role: "user", content, attachments },
          overrides: {},
          turnId: id,
        },
    );
    this.#set([...held, ...this.#items.filter(({ turnId }) => !turnId)]);
  }

  /** The questions that the server has not taken, once it has been asked to. */
  async notHeld(): Promise<ChatMessage<Metadata>[]> {
    await Promise.all(this.#items.map(({ asked }) => asked));
    return this.#items.filter(({ turnId }) => !turnId).map(({ question }) => question);
  }

  async #hold(item: Queued<Metadata>, chatId: string | undefined): Promise<void> {
    // It may have been taken back, and it must not overtake one that the server did not take.
    if (!chatId || this.#items.find(({ turnId }) => !turnId) !== item) return;
    try {
      item.turnId = await hold(this.#owner.choices(item.overrides), chatId, item.question);
      this.#set(this.#items);
    } catch (cause) {
      const isWanted = this.#items.includes(item);
      if (isWanted && this.#owner.onRefusal(item.question, ChatError.from(cause))) this.remove(item);
    }
  }

  async #cancel(id: string): Promise<ChatMessage<Metadata> | undefined> {
    const place = this.#items.findIndex(({ question }) => question.id === id);
    const item = this.#items[place];
    if (!item) return undefined;
    this.remove(item);
    await item.asked;
    if (!item.turnId) return item.question;
    const { result } = await abortTurn(this.#owner.choices(item.overrides), item.turnId).catch((cause) => {
      this.#set(this.#items.toSpliced(place, 0, item));
      throw cause;
    });
    if (!result?.message_id) return item.question;
    const message = "That message had already been sent. Its answer is stopped, if it had not ended.";
    throw new ChatError("ABORT", message, { turnId: item.turnId });
  }

  #track<T>(request: Promise<T>): Promise<T> {
    this.#requests = Promise.allSettled([this.#requests, request]).then(() => {});
    return request;
  }

  #set(items: Queued<Metadata>[]): void {
    this.#items = items;
    this.#owner.onChange(items.map(({ question, turnId }) => ({ ...question, turnId })));
  }
}
