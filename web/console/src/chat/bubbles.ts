/** A conversation's messages, in the form that the page's components take. */

import type { Answer, ChatMessage } from "anabranch-client";
import type { Question } from "./drafts.ts";

interface Session {
  /** The session's first message. A bubble that was not loaded from the server yet has none. */
  id?: string;
  version?: ChatMessage["version"];
}

export interface QuestionBubble extends Session, Question {
  kind: "question";
}

export interface AnswerBubble extends Session {
  kind: "answer";
  answer: Answer;
}

export type Bubble = QuestionBubble | AnswerBubble;

/** A message keeps its bubble, so that React skips those that have not changed. */
const made = new WeakMap<ChatMessage, Bubble>();

export function bubbleOf(message: ChatMessage): Bubble {
  let bubble = made.get(message);
  if (!bubble) {
    const session = { id: message.version && message.id, version: message.version };
    bubble =
      message.role === "user"
        ? { kind: "question", ...session, ...questionOf(message) }
        : { kind: "answer", ...session, answer: message.metadata as Answer };
    made.set(message, bubble);
  }
  return bubble;
}

export function questionOf({ content, attachments = [] }: ChatMessage): Question {
  return { text: content, attachments };
}

/** The agent that spoke last in these bubbles. */
export function lastAgentOf(bubbles: Bubble[]): string | undefined {
  const last = bubbles.findLast((bubble) => bubble.kind === "answer" && bubble.answer.agent);
  return last?.kind === "answer" ? last.answer.agent : undefined;
}
