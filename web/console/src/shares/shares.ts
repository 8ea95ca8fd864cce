/** A share as its owner sees it, and what can be done to one. */

import type { Reply } from "anabranch-client";
import { send } from "../lib/api.ts";
import { changed } from "../lib/queries.ts";
import { toast } from "../ui/toast.ts";

export type Share = Reply<"Share">;
export type Audience = Share["audience"];

export function readersOf(audience: Audience, org: string | null): string {
  if (audience === "anyone") return "Anyone with the link";
  return org ? `People in ${org}` : "People who are signed in";
}

// Deleting a chat or a message revokes the shares that show it, so shares belong to the topic "chats".
export async function createShare(chatId: string, audience: Audience, seconds: number | null): Promise<void> {
  await send("POST", `/v1/chats/${chatId}/shares`, { audience, expires_in: seconds });
  await changed("chats");
}

export async function revokeShare({ id }: Share): Promise<void> {
  await send("DELETE", `/v1/shares/${id}`);
  toast("That link no longer works.");
  await changed("chats");
}
