/** Uploading files as notes. It goes on while the user looks elsewhere, and its results outlast a reload. */

import { getAll, send, withQuery } from "../lib/api.ts";
import { count } from "../lib/format.ts";
import { explain } from "../lib/problems.ts";
import { changed, statusOf } from "../lib/queries.ts";
import { tabValue, warnBeforeLeaving } from "../lib/session.ts";
import { choose } from "../ui/Prompts.tsx";
import type { NamedFile } from "./dropped.ts";
import { findNote, type NoteSummary, notePath, type Reading, readingOf, sharedFolderOf } from "./notes.ts";

export interface Upload {
  path: string;
  /** `waiting` is not sent yet and `refused` never stored. The others but `skipped` are the note's own status. */
  status: "waiting" | "refused" | "skipped" | Reading["status"];
  /** It took the place of a note with the same path. */
  replaced?: boolean;
  reason?: string | null;
}

interface TaggedFile extends NamedFile {
  /** They are added to those that the note has. */
  tags: string[];
}

const ALREADY_EXISTS = 412;
/** The statuses that refuse the file itself, so that another try would end the same way. */
const UNFIT = [413, 415, 422];
const NAMED_IN_A_PROMPT = 5;
const DELETED = { status: "refused", reason: "It has been deleted since." } as const;

export const uploads = tabValue<Upload[]>("uploads", []);
/** The files that may be tried again, by path. A reload loses them. */
const unsent = new Map<string, TaggedFile>();

// A reload has lost the files that were still to be sent.
for (const { path, status } of uploads.current) {
  if (status === "waiting")
    record({ path, status: "refused", reason: "The page was closed before it was sent." });
}
warnBeforeLeaving(() => uploads.current.some(({ status }) => status === "waiting"));

/** Asks before it shares a file with others, and before it replaces a note. */
export async function upload(chosen: NamedFile[], tags: string[], mayShare: boolean): Promise<void> {
  const files = await placed(chosen, mayShare);
  await storeAll(files.map((file) => ({ ...file, tags })));
}

export const mayRetry = ({ path }: Upload) => unsent.has(path);

export function retryFailed(): void {
  void storeAll([...unsent.values()]);
}

async function storeAll(files: TaggedFile[]): Promise<void> {
  const paths = new Set(files.map(({ path }) => path));
  for (const path of paths) unsent.delete(path);
  const waiting = [...paths].map((path): Upload => ({ path, status: "waiting" }));
  uploads.put([...waiting, ...uploads.current.filter(({ path }) => !paths.has(path))]);

  const existing = [];
  for (const file of files) if (!(await store(file, false))) existing.push(file);
  void changed("notes");
  if (!existing.length) return;
  const replace = await mayReplace(existing.map(({ path }) => path));
  for (const file of existing) {
    if (replace) await store(file, true);
    else record({ path: file.path, status: "skipped" });
  }
  void changed("notes");
}

/** Records how the reading has gone, for the stored files that are no longer being read. */
export async function checkPending(signal: AbortSignal): Promise<void> {
  const asked = uploads.current.filter(({ status }) => status === "pending");
  const stillRead = await getAll<NoteSummary>("/v1/notes?status=pending&limit=1000", signal);
  const stillPending = new Set(stillRead.map(({ path }) => path));
  for (const earlier of asked) {
    const path = earlier.path.normalize("NFC");
    if (stillPending.has(path)) continue;
    const note = await findNote(path, signal);
    if (uploads.current.includes(earlier)) record({ ...earlier, ...(note ? readingOf(note) : DELETED) });
  }
}

export function clearEnded(): void {
  unsent.clear();
  uploads.put(uploads.current.filter(({ status }) => status === "waiting" || status === "pending"));
}

function record(upload: Upload): void {
  uploads.put(uploads.current.map((other) => (other.path === upload.path ? upload : other)));
}

/** Returns false, and stores nothing, if the note exists and is not to be replaced. */
async function store({ path, file, tags }: TaggedFile, replaced: boolean): Promise<boolean> {
  try {
    const address = withQuery(notePath(path), { add_tag: tags });
    const note = await send<NoteSummary>("PUT", address, file, replaced ? {} : { "If-None-Match": "*" });
    record({ path, ...readingOf(note), replaced });
  } catch (cause) {
    if (statusOf(cause) === ALREADY_EXISTS) return false;
    if (!UNFIT.includes(statusOf(cause) ?? 0)) unsent.set(path, { path, file, tags });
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
