/** Unsent text, which waits in its chat while the user looks elsewhere or reloads the page. */

import { tabValue } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";

interface Owner {
  id: string | undefined;
}

const drafts = tabValue<Record<string, string>>("drafts", {});
const nameOf = (chat: Owner) => chat.id ?? "new";

export function useDraft(chat: Owner): string {
  return useValue(drafts)[nameOf(chat)] ?? "";
}

export function setDraft(chat: Owner, text: string): void {
  drafts.put({ ...drafts.current, [nameOf(chat)]: text });
}

/** Puts `text` before whatever was typed since. */
export function returnToDraft(chat: Owner, text: string): void {
  setDraft(chat, [text, drafts.current[nameOf(chat)]].filter(Boolean).join("\n\n"));
}

/** Gives what was typed in the new chat to the id that the chat has just got. */
export function adoptNewDraft(id: string): void {
  const { new: text = "", ...others } = drafts.current;
  drafts.put({ ...others, [id]: text });
}
