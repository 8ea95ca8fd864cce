/** A chat as the list has it, and what can be done to a whole one. */

import type { Memory } from "anabranch-client";
import { send } from "../lib/api.ts";
import { chatChanges } from "../lib/changes.ts";
import { chatAddress, replaceAddress } from "../lib/route.ts";
import { toast } from "../ui/Toasts.tsx";

export interface Chat {
  id: string;
  title: string | null;
  memory: Memory | null;
  updated_at: string;
}

export const titleOf = (chat: Chat) => chat.title || "Untitled chat";

export async function deleteChat(chat: Chat): Promise<void> {
  await send("DELETE", `/v1/chats/${chat.id}`);
  if (location.hash === chatAddress(chat.id)) replaceAddress("#/");
  chatChanges.announce();
  toast({ text: "The chat is in the bin.", undo: () => restoreChat(chat) });
}

export async function restoreChat(chat: Chat): Promise<void> {
  await send("POST", `/v1/chats/${chat.id}/restore`);
  chatChanges.announce();
}

export async function eraseChat(chat: Chat): Promise<void> {
  await send("DELETE", `/v1/chats/${chat.id}?purge=true`);
  chatChanges.announce();
}
