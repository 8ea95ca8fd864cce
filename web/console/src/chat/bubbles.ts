import { type Answer, NO_ANSWER_YET, type StoredMessage, storedAnswer } from "anabranch-client";
import type { Question } from "./drafts.ts";

interface Session {
  /** The session's first message. A bubble that was not loaded from the server yet has none. */
  id?: string;
  version?: StoredMessage["version"];
}

export interface QuestionBubble extends Session, Question {
  kind: "question";
}

export interface AnswerBubble extends Session {
  kind: "answer";
  answer: Answer;
  /** The model does not remember this answer or its question. */
  forgotten?: boolean;
  /** The agent that began it. After a handoff, the answer's own `agent` is another. */
  firstAgent?: string | undefined;
  /** The paths of the notes that an undo would restore. */
  changedNotes?: string[] | undefined;
}

export type Bubble = QuestionBubble | AnswerBubble;

export const AWAITED_ANSWER: AnswerBubble = { kind: "answer", answer: NO_ANSWER_YET };

export function bubblesOf(messages: StoredMessage[]): Bubble[] {
  return [...Map.groupBy(messages, (message) => message.session_id).values()].map((session) => {
    const { id, version, role, content, attachments, agent, in_memory } = session[0] as StoredMessage;
    if (role === "user")
      return { kind: "question", id, version, text: content, attachments: attachments ?? [] };
    return {
      kind: "answer",
      id,
      version,
      answer: storedAnswer(session),
      forgotten: !in_memory,
      firstAgent: agent ?? undefined,
      changedNotes: session.at(-1)?.changed_notes,
    };
  });
}

/** The agent that spoke last in these bubbles. */
export function lastAgentOf(bubbles: Bubble[]): string | undefined {
  const last = bubbles.findLast((bubble) => bubble.kind === "answer" && bubble.answer.agent);
  return last?.kind === "answer" ? last.answer.agent : undefined;
}

/** The last message of the path, if it is known. */
export function leafOf(bubbles: Bubble[]): string | undefined {
  const last = bubbles.at(-1);
  return last?.kind === "answer" ? last.answer.messageId : last?.id;
}
