/** Uploading files as notes. It goes on while the user looks elsewhere, and its results outlast a reload. */

import { getAll, send, withQuery } from "../lib/api.ts";
import { count } from "../lib/format.ts";
import { explain } from "../lib/problems.ts";
import { changed, statusOf } from "../lib/queries.ts";
import { tabValue } from "../lib/session.ts";
import { choose } from "../ui/Prompts.tsx";
import type { NamedFile } from "./dropped.ts";
import { type NoteSummary, notePath, type Reading, readingOf, sharedFolderOf } from "./notes.ts";

export interface Upload {
  path: string;
  /** `waiting` is not sent yet and `refused` never stored. The others but `skipped` are the note's own status. */
  status: "waiting" | "refused" | "skipped" | Reading["status"];
  /** It took the place of a note with the same path. */
  replaced?: boolean;
  reason?: string | null;
}

const ALREADY_EXISTS = 412;
const CHECKED_AT_ONCE = 20;
const NAMED_IN_A_PROMPT = 5;
const DELETED = { status: "refused", reason: "It has been deleted since." } as const;

export const uploads = tabValue<Upload[]>("uploads", []);

// A reload has lost the files that were still to be sent.
for (const { path, status } of uploads.current) {
  if (status === "waiting")
    record({ path, status: "refused", reason: "The page was closed before it was sent." });
}
addEventListener("beforeunload", (event) => {
  if (uploads.current.some(({ status }) => status === "waiting")) event.preventDefault();
});

/** Asks before it shares a file with others, and before it replaces a note. */
export async function upload(chosen: NamedFile[], tags: string[], mayShare: boolean): Promise<void> {
  const files = await placed(chosen, mayShare);
  const paths = new Set(files.map(({ path }) => path));
  const waiting = [...paths].map((path): Upload => ({ path, status: "waiting" }));
  uploads.put([...waiting, ...uploads.current.filter(({ path }) => !paths.has(path))]);

  const existing = [];
  for (const file of files) if (!(await store(file, tags, false))) existing.push(file);
  void changed("notes");
  if (!existing.length) return;
  const replace = await mayReplace(existing.map(({ path }) => path));
  for (const file of existing) {
    if (replace) await store(file, tags, true);
    else record({ path: file.path, status: "skipped" });
  }
  void changed("notes");
}

/** Asks how the reading of the next few stored files has gone. */
export async function checkPending(signal: AbortSignal): Promise<void> {
  for (const earlier of uploads.current
    .filter(({ status }) => status === "pending")
    .slice(0, CHECKED_AT_ONCE)) {
    const path = earlier.path.normalize("NFC");
    const notes = await getAll<NoteSummary>(withQuery("/v1/notes", { q: path }), signal);
    const note = notes.find((each) => each.path === path);
    if (uploads.current.includes(earlier)) record({ ...earlier, ...(note ? readingOf(note) : DELETED) });
  }
}

export function clearEnded(): void {
  uploads.put(uploads.current.filter(({ status }) => status === "waiting" || status === "pending"));
}

function record(upload: Upload): void {
  uploads.put(uploads.current.map((other) => (other.path === upload.path ? upload : other)));
}

/** Returns false, and stores nothing, if the note exists and is not to be replaced. */
async function store({ path, file }: NamedFile, tags: string[], replaced: boolean): Promise<boolean> {
  try {
    const address = withQuery(notePath(path), { tag: tags });
    const note = await send<NoteSummary>("PUT", address, file, replaced ? {} : { "If-None-Match": "*" });
    record({ path, ...readingOf(note), replaced });
  } catch (cause) {
    if (statusOf(cause) === ALREADY_EXISTS) return false;
    record({ path, status: "refused", reason: explain(cause) });
  }
  return true;
}

/** A folder that happens to have a shared one's name is stored under another, unless the user means to share it. */
async function placed(files: NamedFile[], mayShare: boolean): Promise<NamedFile[]> {
  const shared = files.map(({ path }) => sharedFolderOf(path)).find(Boolean);
  if (!shared) return files;
  const { folder, readers } = shared;
  const share = `Share with ${readers}`;
  const choice = await choose({
    title: `The folder ${folder} is shared`,
    text: `Notes in ${folder} can be read by ${readers}. Yours can go into my-${folder} instead, where only you see them.`,
    choices: ["Cancel", ...(mayShare ? [share] : []), "Keep private"],
  });
  if (!choice || choice === "Cancel") return [];
  const isShared = (path: string) => choice === share && path.startsWith(folder);
  return files.map(({ path, file }) => ({
    path: sharedFolderOf(path) && !isShared(path) ? `my-${path}` : path,
    file,
  }));
}

async function mayReplace(paths: string[]): Promise<boolean> {
  const names =
    paths.slice(0, NAMED_IN_A_PROMPT).join(", ") + (paths.length > NAMED_IN_A_PROMPT ? " and more" : "");
  const choice = await choose({
    title: `Replace ${count(paths.length, "note")}?`,
    text: `You already have ${names}. What you replace can be restored from the note's revisions.`,
    choices: ["Skip", "Replace"],
  });
  return choice === "Replace";
}
