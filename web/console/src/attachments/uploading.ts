/** Files on their way into a chat's draft. They go on when the user leaves the chat. */

import { uploadAttachment } from "anabranch-client";
import { changeDraft, draftOf, nameOf, type Owner } from "../chat/drafts.ts";
import { connection } from "../lib/api.ts";
import { explain } from "../lib/problems.ts";
import { useValue, Value } from "../lib/value.ts";

export interface Upload {
  id: number;
  chat: Owner;
  name: string;
  cancel: AbortController;
  /** Why the file is not attached, or not whole. Until then it is under way. */
  problem?: string;
}

const uploads = new Value<Upload[]>([]);
let lastId = 0;
let lastRequest = Promise.resolve();

export function useUploads(chat: Owner): Upload[] {
  return useValue(uploads).filter((upload) => nameOf(upload.chat) === nameOf(chat));
}

export function attach(chat: Owner, files: File[]): void {
  for (const file of files) {
    const upload = add(chat, file.name);
    // One at a time, since the gateway takes only a few files of one user at once.
    lastRequest = lastRequest.then(() => send(upload, file));
  }
}

export function attachDropped(chat: Owner, transfer: DataTransfer): void {
  for (const item of transfer.items) {
    const file = item.getAsFile();
    if (!file) continue;
    if (item.webkitGetAsEntry()?.isDirectory)
      add(chat, file.name, "A folder cannot be attached. Notes takes it.");
    else attach(chat, [file]);
  }
}

/** Takes an upload off the list, and ends it if it is under way. */
export function dismiss({ id, cancel }: Upload): void {
  cancel.abort();
  uploads.put(uploads.current.filter((upload) => upload.id !== id));
}

function add(chat: Owner, name: string, problem?: string): Upload {
  const upload = { id: ++lastId, chat, name, cancel: new AbortController(), problem };
  uploads.put([...uploads.current, upload]);
  return upload;
}

async function send(upload: Upload, file: File): Promise<void> {
  const report = (problem: string) =>
    uploads.put(uploads.current.map((each) => (each.id === upload.id ? { ...each, problem } : each)));
  try {
    const { unread, ...attachment } = await uploadAttachment(connection, file, upload.cancel.signal);
    changeDraft(upload.chat, { attachments: [...draftOf(upload.chat).attachments, attachment] });
    if (unread) report(`It is attached, but was only partly read. ${unread}`);
    else dismiss(upload);
  } catch (cause) {
    report(`It is not attached. ${explain(cause)}`);
  }
}
