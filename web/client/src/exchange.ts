import { type Answer, NO_ANSWER_YET } from "./answer.ts";
import { ToolRunner } from "./clientTools.ts";
import { newId } from "./http.ts";
import type { ChatMessage, SendOptions } from "./options.ts";
import type { Turn } from "./turn.ts";

export interface ExchangeStart<Metadata> {
  turn: Turn;
  overrides: SendOptions<Metadata>;
  /** What the user typed, until it has been handed back. A regeneration has none. */
  question?: ChatMessage<Metadata> | undefined;
  questionId?: string | undefined;
  /** The list without what this exchange replaces. That stays until the turn starts, as on the server. */
  kept?: ChatMessage<Metadata>[] | undefined;
  /** The turn was found under way, so its events may tell of calls that have been settled since. */
  isFound?: boolean;
  /** Turns that this page did not queue may follow it, so the chat is read again when it has ended. */
  readsAfter?: boolean;
}

/** One question and the turn that answers it. */
export interface Exchange<Metadata> extends ExchangeStart<Metadata> {
  /** The id of the assistant's message in the list. */
  id: string;
  answer: Answer;
  /** Settles with the chat's id when the turn has started, or without one if its request has failed. */
  chatId: Promise<string | undefined>;
  onChatId: (id: string | undefined) => void;
  tools: ToolRunner;
  reading: boolean;
  stopped: boolean;
  /** It was stopped before anything had come of it, so its question is to be handed back. */
  withdrawn: boolean;
}

export function newExchange<Metadata>(start: ExchangeStart<Metadata>): Exchange<Metadata> {
  let onChatId: Exchange<Metadata>["onChatId"] = () => {};
  const chatId = new Promise<string | undefined>((resolve) => {
    onChatId = resolve;
  });
  return {
    ...start,
    id: newId(),
    answer: { ...NO_ANSWER_YET, turnId: start.turn.id, questionId: start.questionId },
    chatId,
    onChatId,
    tools: new ToolRunner(),
    reading: false,
    stopped: false,
    withdrawn: false,
  };
}
