/** The limits that the gateway knows, and how each is worded. */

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

export interface Remaining {
  limit: number;
  used: number;
  left: number;
  resets_at: string | null;
  scope: "user" | "org";
}

/** Null is no limit. */
export type LimitsInForce = Record<Amount, Remaining | null> & { models: string[] | null };
