/** What was typed and not sent yet, which waits while the user looks elsewhere or reloads the page. */

import type { Attachment } from "anabranch-client";
import { useSyncExternalStore } from "react";
import { tabValue } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";

export interface Question {
  text: string;
  attachments: Attachment[];
}

/** A chat, which has no id while it is new. */
export interface Owner {
  id: string | undefined;
  embeddedAgent?: string | undefined;
}

interface Draft extends Question {
  /** Whether the new chat that it starts is to be private. */
  private?: boolean;
}

export const NO_QUESTION: Question = { text: "", attachments: [] };

const drafts = tabValue<Record<string, Draft>>("questions", {});
const unsent = tabValue<Record<string, unknown>>("unsent", {});

export const nameOf = (chat: Owner) => chat.id ?? (chat.embeddedAgent ? "embedded" : "new");

export const isBlank = ({ text, attachments }: Question) => !text.trim() && !attachments.length;

export function useDraft(chat: Owner): Draft {
  return useValue(drafts)[nameOf(chat)] ?? NO_QUESTION;
}

export function draftOf(chat: Owner): Question {
  return drafts.current[nameOf(chat)] ?? NO_QUESTION;
}

export function changeDraft(chat: Owner, change: Partial<Draft>): void {
  drafts.put({ ...drafts.current, [nameOf(chat)]: { ...draftOf(chat), ...change } });
}

/** Puts a question before whatever was typed or attached since. */
export function returnToDraft(chat: Owner, question: Question): void {
  const since = draftOf(chat);
  const byId = new Map([...question.attachments, ...since.attachments].map((each) => [each.id, each]));
  const text = [question.text, since.text].filter(Boolean).join("\n\n");
  changeDraft(chat, { text, attachments: [...byId.values()] });
}

/** Gives the new chat's draft to the id that the chat has just got. */
export function adoptNewDraft(chat: Owner, id: string): void {
  const { [nameOf(chat)]: draft = NO_QUESTION, ...others } = drafts.current;
  drafts.put({ ...others, [id]: draft });
}

/** Like `useState`, for any other field of a chat: the value outlasts a reload, until it is set to undefined. */
export function useUnsent<T>(name: string): [T | undefined, (value: T | undefined) => void] {
  const value = useSyncExternalStore(unsent.subscribe, () => unsent.current[name] as T | undefined);
  return [value, (changed) => unsent.put({ ...unsent.current, [name]: changed })];
}
