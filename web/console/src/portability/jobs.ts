/** Exports and imports as the gateway has them, and what can be done to one. */

import type { Reply } from "anabranch-client";
import { get, send } from "../lib/api.ts";
import { saveFile } from "../lib/files.ts";
import { count } from "../lib/format.ts";
import { changed } from "../lib/queries.ts";
import { toast } from "../ui/toast.ts";

export type Job = Reply<"Job">;

export const isUnderWay = ({ status }: Job) => status !== "done" && status !== "failed";

/** Such as "2 chats, 9 messages". It is empty while the job has dealt with nothing. */
export function amountsOf({ counts }: Job): string {
  const some = Object.entries(counts).filter(([, amount]) => amount);
  return some.map(([nouns, amount]) => count(amount, nouns.slice(0, -1))).join(", ");
}

export async function startExport(): Promise<void> {
  await send("POST", "/v1/exports");
  await changed("jobs");
}

export async function startImport(file: File): Promise<void> {
  await send("POST", "/v1/imports", file);
  await changed("jobs");
}

export function saveExport({ id, created_at }: Job): Promise<void> {
  return saveFile(`/v1/jobs/${id}/file`, `anabranch-${created_at.slice(0, 10)}.zip`);
}

export async function removeJob({ id }: Job): Promise<void> {
  await send("DELETE", `/v1/jobs/${id}`);
  await changed("jobs");
}

/** Stopping takes the import off the list, so this says what it leaves behind. */
export async function stopImport(job: Job): Promise<void> {
  const stored = amountsOf(await get<Job>(`/v1/jobs/${job.id}`));
  await removeJob(job);
  const kept = stored
    ? `What it had stored stays: at least ${stored}.`
    : "Anything that it had stored stays.";
  toast(`The import is stopped. ${kept} Import the file again to get the rest.`);
  await Promise.all([changed("chats"), changed("notes")]);
}
