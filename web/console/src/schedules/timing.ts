/** When a schedule runs: as the form's fields, as the gateway's `cron` or `at`, and in words. */

import type { Reply } from "anabranch-client";

export const REPEATS = {
  daily: "Every day",
  weekdays: "Monday to Friday",
  weekly: "Every week",
  once: "Once",
  cron: "By a cron expression",
};

/** In cron's order. */
export const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/** `repeat` says which of the other fields count. */
export interface Timing {
  repeat: keyof typeof REPEATS;
  time: string;
  day: string;
  /** A date and a time in the schedule's time zone. */
  at: string;
  cron: string;
}

export const DEFAULT_TIMING: Timing = { repeat: "daily", time: "09:00", day: "1", at: "", cron: "" };

type Stored = Pick<Reply<"Schedule">, "cron" | "at" | "timezone">;

export function timingOf({ cron, at, timezone }: Stored): Timing {
  if (!cron) return { ...DEFAULT_TIMING, repeat: "once", at: at ? wallTime(at, timezone) : "" };
  const [, minute, hour, day] = /^(\d\d?) (\d\d?) \* \* (\*|1-5|MON-FRI|[0-6])$/i.exec(cron) ?? [];
  if (!minute || !hour || !day) return { ...DEFAULT_TIMING, repeat: "cron", cron };
  const timing = { ...DEFAULT_TIMING, cron, time: `${hour.padStart(2, "0")}:${minute.padStart(2, "0")}` };
  if (day === "*") return timing;
  return day.includes("-") ? { ...timing, repeat: "weekdays" } : { ...timing, repeat: "weekly", day };
}

export function cronOrAt({ repeat, time, day, at, cron }: Timing): { cron: string } | { at: string } {
  if (repeat === "once") return { at };
  if (repeat === "cron") return { cron: cron.trim() };
  const [hour, minute] = time.split(":").map(Number);
  return { cron: `${minute} ${hour} * * ${{ daily: "*", weekdays: "1-5", weekly: day }[repeat]}` };
}

export function inWords({ repeat, time, day, at, cron }: Timing): string {
  if (repeat === "once") return `Once, on ${at.replace("T", " at ")}`;
  if (repeat === "cron") return `Cron ${cron}`;
  return `${repeat === "weekly" ? `Every ${DAYS[Number(day)]}` : REPEATS[repeat]} at ${time}`;
}

/** Swedish writes dates as ISO 8601 does, which is what a `datetime-local` field takes. */
function wallTime(iso: string, timeZone: string): string {
  return new Date(iso).toLocaleString("sv", { timeZone }).slice(0, 16).replace(" ", "T");
}
