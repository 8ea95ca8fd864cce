/** Notes as the gateway has them, and what can be done to one. */

import { get, type Page, send, withQuery } from "../lib/api.ts";
import { changed } from "../lib/queries.ts";
import { confirmed } from "../ui/Prompts.tsx";
import { toast } from "../ui/toast.ts";

export interface NoteSummary {
  path: string;
  tags: string[];
  revision: number;
  status: "pending" | "indexed" | "failed";
  error: string | null;
  /** What was left out of a file that could be read only in part. */
  unread: string | null;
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

/** How the reading of a note has gone, and why if not well. */
export interface Reading {
  status: NoteSummary["status"] | "partial";
  reason: string | null;
}

export function readingOf({ status, error, unread }: NoteSummary): Reading {
  return status === "indexed" && unread ? { status: "partial", reason: unread } : { status, reason: error };
}

/** The folders whose notes others can read, and who those are. Only an admin changes them. */
const SHARED_FOLDERS = { "common/": "everyone", "@org/": "your organisation" };

export function sharedFolderOf(path: string): { folder: string; readers: string } | undefined {
  const found = Object.entries(SHARED_FOLDERS).find(([folder]) => path.startsWith(folder));
  return found && { folder: found[0], readers: found[1] };
}

export const notePath = (path: string) => `/v1/notes/${path.split("/").map(encodeURIComponent).join("/")}`;

export async function deleteNote(path: string): Promise<void> {
  await send("DELETE", notePath(path));
  toast(`Deleted ${path}.`, { label: "Undo", run: () => restoreNote(path) });
  await changed("notes");
}

export async function eraseNote(path: string): Promise<void> {
  if (
    !(await confirmed(`Erase ${path}?`, "All its revisions go too. This cannot be undone.", "Erase for good"))
  )
    return;
  await send("DELETE", `${notePath(path)}?purge=true&if_deleted=true`);
  await changed("notes");
}

export async function restoreRevision(revision: Revision): Promise<void> {
  await send("POST", `/v1/note-revisions/${revision.id}/restore`);
  await changed("notes");
}

/** Brings back the text that a note had when it was deleted. */
export async function restoreNote(path: string): Promise<void> {
  const { items } = await get<Page<Revision>>(withQuery("/v1/note-revisions", { path }));
  const last = items.find((revision) => !revision.deleted);
  if (!last) throw new Error(`No revision of ${path} is left.`);
  await restoreRevision(last);
}
