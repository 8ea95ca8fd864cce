/** Exports and imports as the gateway has them, and what can be done to one. */

import type { Failure } from "anabranch-client";
import { send } from "../lib/api.ts";
import { saveFile } from "../lib/files.ts";
import { changed } from "../lib/queries.ts";

export interface Job {
  id: string;
  kind: "export" | "import" | "replay";
  status: "uploading" | "queued" | "running" | "done" | "failed";
  done: number;
  total: number;
  counts: Record<"chats" | "messages" | "notes" | "attachments", number>;
  skipped: { name: string; why: string }[];
  /** By reason, with those that the list has no room for. */
  skipped_counts: Record<string, number>;
  error: Failure | null;
  size: number | null;
  created_at: string;
  expires_at: string | null;
}

export const isUnderWay = ({ status }: Job) => status !== "done" && status !== "failed";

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
