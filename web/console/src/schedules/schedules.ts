/** A schedule as the gateway has it, and what can be done to one. */

import type { Body, Reply } from "anabranch-client";
import { send } from "../lib/api.ts";
import { changed } from "../lib/queries.ts";
import { confirmed } from "../ui/Prompts.tsx";

export type Schedule = Reply<"Schedule">;

export async function addSchedule(fields: Body<"ScheduleChange">): Promise<void> {
  await send("POST", "/v1/schedules", fields);
  await changed("schedules");
}

export async function changeSchedule({ id }: Schedule, change: Body<"ScheduleChange">): Promise<void> {
  await send("PATCH", `/v1/schedules/${id}`, change);
  await changed("schedules");
}

export async function deleteSchedule({ id }: Schedule): Promise<void> {
  if (!(await confirmed("Delete this schedule?", "Its chats stay. This cannot be undone.", "Delete"))) return;
  await send("DELETE", `/v1/schedules/${id}`);
  await changed("schedules");
}
