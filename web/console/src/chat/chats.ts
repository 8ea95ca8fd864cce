/** A chat as the list has it, and what can be done to a whole one. */

import type { Reply } from "anabranch-client";
import { erase, send } from "../lib/api.ts";
import { count } from "../lib/format.ts";
import { changed } from "../lib/queries.ts";
import { chatAddress, replaceAddress } from "../lib/route.ts";
import { toast } from "../ui/toast.ts";
import { savingHeldTurns } from "./queue.ts";

export type Chat = Reply<"Chat">;

export const titleOf = (chat: Chat) => chat.title || "Untitled chat";

export async function renameChat(chat: Chat, title: string): Promise<void> {
  await send("PATCH", `/v1/chats/${chat.id}`, { title });
  await changed("chats");
}

export async function deleteChat(chat: Chat): Promise<void> {
  await savingHeldTurns(chat.id, () => send("DELETE", `/v1/chats/${chat.id}`));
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
