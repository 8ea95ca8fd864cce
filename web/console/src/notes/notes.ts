/** Notes as the gateway has them, and what can be done to one. */

import { download, type Reply } from "anabranch-client";
import { connection, erase, get, getAll, type Page, send, withQuery } from "../lib/api.ts";
import { saveFile } from "../lib/files.ts";
import { changed } from "../lib/queries.ts";
import { confirmed } from "../ui/Prompts.tsx";
import { toast } from "../ui/toast.ts";

export type NoteSummary = Reply<"NoteSummary">;
export type Note = Reply<"Note">;
export type Revision = Reply<"Revision">;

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

const filePath = ({ id }: Revision) => `/v1/note-revisions/${id}/file`;

export const tagsIn = (text: string) =>
  text
    .split(/[,，]/)
    .map((tag) => tag.trim())
    .filter(Boolean);

/** The note without its text, which may be large. It is null if there is no such note. */
export async function findNote(path: string, signal: AbortSignal): Promise<NoteSummary | null> {
  const notes = await getAll<NoteSummary>(withQuery("/v1/notes", { q: path }), signal);
  return notes.find((note) => note.path === path) ?? null;
}

/** Saves a revision's file as it was uploaded. */
export function saveOriginal(revision: Revision): Promise<void> {
  return saveFile(filePath(revision), revision.path.slice(revision.path.lastIndexOf("/") + 1));
}

/** Stores the note's file again with these. One that is undefined stays, and an empty one is removed. */
export async function changeDetails(
  path: string,
  details: { tag: string[] | undefined; readers: string[] | undefined; url: string | undefined },
): Promise<NoteSummary> {
  const query = new URLSearchParams();
  for (const [name, given] of Object.entries(details)) {
    if (given !== undefined)
      for (const value of given.length ? [given].flat() : [""]) query.append(name, value);
  }
  const revision = await lastWithText(path);
  const file = await download(connection, filePath(revision));
  const unlessChanged = { "If-Match": String(revision.revision) };
  const note = await send<NoteSummary>("PUT", `${notePath(path)}?${query}`, file, unlessChanged);
  await changed("notes");
  return note;
}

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
  if (!(await erase(notePath(path)))) toast(`${path} was restored or uploaded again meanwhile, so it stays.`);
  await changed("notes");
}

export async function restoreRevision(revision: Revision): Promise<void> {
  await send("POST", `/v1/note-revisions/${revision.id}/restore`);
  await changed("notes");
}

/** Brings back the text that a note had when it was deleted. */
export async function restoreNote(path: string): Promise<void> {
  await restoreRevision(await lastWithText(path));
}

async function lastWithText(path: string): Promise<Revision> {
  const { items } = await get<Page<Revision>>(withQuery("/v1/note-revisions", { path }));
  const last = items.find((revision) => !revision.deleted);
  if (!last) throw new Error(`No revision of ${path} is left.`);
  return last;
}
