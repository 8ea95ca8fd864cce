/** Notes as the gateway has them, and what can be done to one. */

import { get, type Page, send, withQuery } from "../lib/api.ts";
import { noteChanges } from "../lib/changes.ts";
import { toast } from "../ui/Toasts.tsx";

export interface NoteSummary {
  path: string;
  tags: string[];
  revision: number;
  status: "pending" | "indexed" | "failed";
  error: string | null;
  updated_at: string;
}

export interface Note extends NoteSummary {
  text: string;
}

export interface Revision {
  id: string;
  revision: number;
  deleted: boolean;
  author: "user" | "agent";
  created_at: string;
}

export const notePath = (path: string) => `/v1/notes/${path.split("/").map(encodeURIComponent).join("/")}`;

export async function uploadNote(path: string, file: Blob, tags: string[]): Promise<void> {
  await send("PUT", withQuery(notePath(path), { tag: tags }), file);
}

export async function deleteNote(path: string): Promise<void> {
  await send("DELETE", notePath(path));
  noteChanges.announce();
  toast({ text: `Deleted ${path}.`, undo: () => restoreNote(path) });
}

export async function restoreRevision(revision: Revision): Promise<void> {
  await send("POST", `/v1/note-revisions/${revision.id}/restore`);
  noteChanges.announce();
}

/** Brings back the text that a note had when it was deleted. */
export async function restoreNote(path: string): Promise<void> {
  const { items } = await get<Page<Revision>>(withQuery("/v1/note-revisions", { path }));
  const last = items.find((revision) => !revision.deleted);
  if (!last) throw new Error(`No revision of ${path} is left.`);
  await restoreRevision(last);
}
