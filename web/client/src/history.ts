/** Reads a stored chat into the list that a page shows, a page at a time. */

import { answerText, storedAnswer } from "./answer.ts";
import { type Connection, requestWithRetries } from "./http.ts";
import type { ChatMessage } from "./options.ts";
import type { PathPage, Reply, StoredMessage } from "./types.ts";

const PAGE_SIZE = 200;

type Reader = Connection & { pageSize?: number };

/** The end of a chat's active path, and the cursor of the page before it. */
export interface Shown<Metadata> {
  messages: ChatMessage<Metadata>[];
  olderCursor: string | null;
}

export interface History<Metadata> extends Shown<Metadata> {
  /** Its answer is not in `messages`, since its events give all of it again. */
  liveTurnId: string | null;
}

export const NO_HISTORY = { messages: [], olderCursor: null, liveTurnId: null };

export async function findChat(connection: Connection, sessionId: string): Promise<string | undefined> {
  const path = `/v1/chats?key=${encodeURIComponent(sessionId)}`;
  return (await requestWithRetries<Reply<"ChatPage">>(connection, { path })).items[0]?.id;
}

/** Reads the newest page, or the one at `cursor`. With `backTo`, reads on until it has that message. */
export async function readHistory<Metadata>(
  reader: Reader,
  chatId: string,
  { cursor, backTo, signal }: { cursor?: string; backTo?: string | null; signal?: AbortSignal } = {},
): Promise<History<Metadata>> {
  const get = (at: string | null | undefined) => {
    const query = `limit=${reader.pageSize ?? PAGE_SIZE}${at ? `&cursor=${encodeURIComponent(at)}` : ""}`;
    return requestWithRetries<PathPage>(reader, { path: `/v1/chats/${chatId}/messages?${query}` }, signal);
  };
  let { items, next_cursor: olderCursor, live_turn_id: liveTurnId } = await get(cursor);
  while (backTo && olderCursor && !items.some(({ id }) => id === backTo)) {
    const older = await get(olderCursor);
    items = [...older.items, ...items];
    olderCursor = older.next_cursor;
  }
  const sessions = new Map<string, StoredMessage[]>();
  for (const item of items) {
    if (item.role !== "user" && liveTurnId && item.turn_id === liveTurnId) continue;
    sessions.set(item.session_id, [...(sessions.get(item.session_id) ?? []), item]);
  }
  const messages = [...sessions.values()].map(messageOf) as ChatMessage<Metadata>[];
  return { messages, olderCursor, liveTurnId };
}

/** Puts `newest` in place of the end of `shown`. Above a message that both have, nothing can differ. */
export function joined<Metadata>(shown: Shown<Metadata>, newest: Shown<Metadata>): Shown<Metadata> {
  const places = new Map(shown.messages.map(({ id }, place) => [id, place]));
  const shared = newest.messages.findIndex(({ id }) => places.has(id));
  if (shared < 0) return { messages: newest.messages, olderCursor: newest.olderCursor };
  const above = shown.messages.slice(0, places.get(newest.messages[shared]?.id ?? ""));
  return { messages: [...above, ...newest.messages.slice(shared)], olderCursor: shown.olderCursor };
}

/** The gateway's id of the last message, if it is known. */
export function leafOf<Metadata>(messages: ChatMessage<Metadata>[]): string | undefined {
  const last = messages.at(-1);
  return last?.role === "assistant" ? last.metadata?.messageId : last?.version && last.id;
}

function messageOf(session: StoredMessage[]): ChatMessage<object> {
  const { id, version, role, content, attachments, metadata } = session[0] as StoredMessage;
  if (role === "user")
    return { id, version, role, content, attachments, metadata: metadata.custom_data ?? {} };
  const answer = storedAnswer(session);
  return { id, version, role: "assistant", content: answerText(answer), metadata: answer };
}
