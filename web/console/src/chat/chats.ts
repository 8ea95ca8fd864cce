/** A chat as the list has it, and what can be done to a whole one. */

import { listHeldTurns, type Reply } from "anabranch-client";
import { connection, erase, send } from "../lib/api.ts";
import { count } from "../lib/format.ts";
import { changed } from "../lib/queries.ts";
import { chatAddress, replaceAddress } from "../lib/route.ts";
import { toast } from "../ui/toast.ts";
import { returnToDraft } from "./drafts.ts";

export type Chat = Reply<"Chat">;

/** The requests that are under way to queue a question. */
export const queueing = new Set<Promise<void>>();

export const titleOf = (chat: Chat) => chat.title || "Untitled chat";

export async function renameChat(chat: Chat, title: string): Promise<void> {
  await send("PATCH", `/v1/chats/${chat.id}`, { title });
  await changed("chats");
}

/** The gateway drops the chat's queued questions, so they go back to its draft. */
export async function deleteChat(chat: Chat): Promise<void> {
  await Promise.all(queueing);
  const held = await listHeldTurns({ ...connection, maxRetries: 0 }, chat.id);
  await send("DELETE", `/v1/chats/${chat.id}`);
  for (const { message, attachments } of held.toReversed())
    returnToDraft(chat, { text: message, attachments });
  if (location.hash === chatAddress(chat.id)) replaceAddress("#/");
  toast("The chat is in the bin.", { label: "Undo", run: () => restoreChat(chat) });
  await changed("chats");
}

export async function restoreChat(chat: Chat): Promise<void> {
  await send("POST", `/v1/chats/${chat.id}/restore`);
  await changed("chats");
}

export async function eraseChats(chats: Chat[]): Promise<void> {
  try {
    let kept = 0;
    for (const chat of chats) if (!(await erase(`/v1/chats/${chat.id}`))) kept++;
    if (kept)
      toast(
        `${count(kept, "chat")} had been restored meanwhile, and ${kept === 1 ? "was" : "were"} not erased.`,
      );
  } finally {
    await changed("chats");
  }
}
