import { type Answer, NO_ANSWER_YET, type StoredMessage, storedAnswer } from "anabranch-client";

interface Session {
  /** The session's first message. A bubble that was not loaded from the server yet has none. */
  id?: string;
  version?: StoredMessage["version"];
}

export interface QuestionBubble extends Session {
  kind: "question";
  text: string;
}

export interface AnswerBubble extends Session {
  kind: "answer";
  answer: Answer;
  /** The model does not remember this answer or its question. */
  forgotten?: boolean;
}

export type Bubble = QuestionBubble | AnswerBubble;

export const AWAITED_ANSWER: AnswerBubble = { kind: "answer", answer: NO_ANSWER_YET };

export function bubblesOf(messages: StoredMessage[]): Bubble[] {
  return [...Map.groupBy(messages, (message) => message.session_id).values()].map((session) => {
    const { id, version, role, content, in_memory } = session[0] as StoredMessage;
    if (role === "user") return { kind: "question", id, version, text: content };
    return { kind: "answer", id, version, answer: storedAnswer(session), forgotten: !in_memory };
  });
}

/** The last message of the path, if it is known. */
export function leafOf(bubbles: Bubble[]): string | undefined {
  const last = bubbles.at(-1);
  return last?.kind === "answer" ? last.answer.messageId : last?.id;
}
