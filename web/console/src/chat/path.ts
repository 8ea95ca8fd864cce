/** Reading a chat's active path, a page at a time, and joining the pages to the bubbles on show. */

import type { StoredMessage } from "anabranch-client";
import { get, type Page, withQuery } from "../lib/api.ts";
import type { Bubble } from "./bubbles.ts";

const PAGE_SIZE = 60;

export interface PathPage extends Page<StoredMessage> {
  live_turn_id: string | null;
}

/** The end of a path, and the cursor of the page before it. */
export interface Shown {
  bubbles: Bubble[];
  olderCursor: string | null;
}

export function getPage(chatId: string, cursor: string | null, signal?: AbortSignal): Promise<PathPage> {
  return get(withQuery(`/v1/chats/${chatId}/messages`, { limit: PAGE_SIZE, cursor }), signal);
}

/** The newest page, and with `backTo` as many older ones as it takes to hold that message. */
export async function getNewest(chatId: string, backTo: string | null | undefined, signal: AbortSignal) {
  const path = await getPage(chatId, null, signal);
  while (backTo && path.next_cursor && !path.items.some(({ id }) => id === backTo)) {
    const older = await getPage(chatId, path.next_cursor, signal);
    path.items.unshift(...older.items);
    path.next_cursor = older.next_cursor;
  }
  return path;
}

/** Puts `newest` in place of the end of `shown`. Above a message that both have, nothing can differ. */
export function joined(shown: Shown, newest: Shown): Shown {
  const places = new Map(shown.bubbles.map(({ id }, place) => [id, place]));
  const shared = newest.bubbles.findIndex(({ id }) => places.has(id));
  if (shared < 0) return newest;
  const above = shown.bubbles.slice(0, places.get(newest.bubbles[shared]?.id));
  return { bubbles: [...above, ...newest.bubbles.slice(shared)], olderCursor: shown.olderCursor };
}
