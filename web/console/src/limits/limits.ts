/** The limits that the gateway knows, and how each is worded. */

import type { Reply } from "anabranch-client";
import { bytes, money, number } from "../lib/format.ts";

export const AMOUNTS = {
  tokens_per_day: { label: "Tokens a day", format: number },
  cost_per_month: { label: "Cost a month", format: money },
  turns_per_minute: { label: "Questions a minute", format: number },
  live_turns: { label: "Answers at once", format: number },
  note_bytes: { label: "Notes and files", format: bytes },
};

export type Amount = keyof typeof AMOUNTS;

export const AMOUNT_NAMES = Object.keys(AMOUNTS) as Amount[];

export type Remaining = Reply<"Remaining">;

/** Null is no limit. */
export type LimitsInForce = Reply<"LimitsInForce">;

/** Whose limit this is, and who set it. */
export function originOf({ scope, set_by }: Remaining): string {
  if (set_by === "default") return "the server's default";
  const whose = scope === "org" ? "the organisation's shared limit" : "a personal limit";
  return `${whose}, set by ${set_by === "admin" ? "an admin" : "the operator"}`;
}
