/** Reads a stored chat into the list that a page shows. */

import { answerText, storedAnswer } from "./answer.ts";
import { type Connection, requestWithRetries } from "./http.ts";
import type { ChatMessage } from "./options.ts";
import type { PathPage, StoredMessage } from "./types.ts";

const NEWEST_MESSAGES = 200;

export interface History<Metadata> {
  /** Without the live turn's answer, which its events restate. */
  messages: ChatMessage<Metadata>[];
  liveTurnId: string | null;
}

export async function readHistory<Metadata>(
  connection: Connection,
  sessionId: string,
): Promise<History<Metadata>> {
  const get = <T>(path: string) => requestWithRetries<T>(connection, { path });
  const [chat] = (await get<{ items: { id: string }[] }>(`/v1/chats?key=${encodeURIComponent(sessionId)}`))
    .items;
  if (!chat) return { messages: [], liveTurnId: null };
  const { items, live_turn_id: liveTurnId } = await get<PathPage>(
    `/v1/chats/${chat.id}/messages?limit=${NEWEST_MESSAGES}`,
  );
  const sessions = new Map<string, StoredMessage[]>();
  for (const item of items) {
    if (item.role !== "user" && liveTurnId && item.turn_id === liveTurnId) continue;
    sessions.set(item.session_id, [...(sessions.get(item.session_id) ?? []), item]);
  }
  return { messages: [...sessions.values()].map(shown) as ChatMessage<Metadata>[], liveTurnId };
}

function shown(session: StoredMessage[]): ChatMessage<object> {
  const { id, role, content, attachments, metadata } = session[0] as StoredMessage;
  if (role === "user") {
    return { id, role, content, attachments: attachments ?? undefined, metadata: metadata.custom_data ?? {} };
  }
  const answer = storedAnswer(session);
  return { id, role: "assistant", content: answerText(answer), metadata: answer };
}
