import { abortTurn } from "./api.ts";
import type { ChatMessage, SendOptions } from "./options.ts";
import { type Choices, hold } from "./questions.ts";

export interface Queued<Metadata> {
  question: ChatMessage<Metadata>;
  overrides: SendOptions<Metadata>;
  choices: Choices<Metadata>;
  /** The turn that the server holds for it. It has none if the chat was not known, or the server refused. */
  turnId: Promise<string | undefined>;
}

/** The questions that stand behind a chat's live turn, oldest first. */
export class Queue<Metadata> {
  #items: Queued<Metadata>[] = [];
  readonly #onChange: (questions: ChatMessage<Metadata>[]) => void;

  constructor(onChange: (questions: ChatMessage<Metadata>[]) => void) {
    this.#onChange = onChange;
  }

  get first(): Queued<Metadata> | undefined {
    return this.#items[0];
  }

  /** Resolves once the server holds the question, or it is clear that it will not. */
  async add(item: Omit<Queued<Metadata>, "turnId">, chat: Promise<string | undefined> | undefined) {
    const before = this.#items.at(-1);
    // It waits for the one before it, so that the server gets them in order.
    const turnId = Promise.all([chat, before?.turnId]).then(([chatId, earlierTurn]) => {
      const isWanted = this.#items.some(({ question }) => question === item.question);
      if (!chatId || (before && !earlierTurn) || !isWanted) return undefined;
      // A refusal is met again, and reported, when the question's time comes and it is sent as any other.
      return hold(item.choices, chatId, item.question).catch(() => undefined);
    });
    this.#set([...this.#items, { ...item, turnId }]);
    await turnId;
  }

  /** Takes a question out, and ends the turn that the server holds for it. */
  async cancel(id: string): Promise<void> {
    const item = this.#items.find(({ question }) => question.id === id);
    if (!item) return;
    this.remove(item);
    const turnId = await item.turnId;
    if (turnId) await abortTurn(item.choices, turnId);
  }

  /** Takes a question out, and leaves its turn alone. */
  remove(item: Queued<Metadata>): void {
    this.#set(this.#items.filter((each) => each !== item));
  }

  clear(): void {
    this.#set([]);
  }

  #set(items: Queued<Metadata>[]): void {
    this.#items = items;
    this.#onChange(items.map(({ question }) => question));
  }
}
