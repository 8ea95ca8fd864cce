import type { Reply } from "anabranch-client";
import { getAll, withQuery } from "../lib/api.ts";

const DAY_MS = 86_400_000;

export type UsageRow = Reply<"UsageGroup">;

export interface ModelUsage {
  total: UsageRow;
  /** In step with the report's days. A day without calls has no row. */
  daily: (UsageRow | undefined)[];
}

export interface Report {
  /** UTC days as `YYYY-MM-DD`, up to today. */
  days: string[];
  /** The most used first. */
  models: ModelUsage[];
}

export async function loadReport(dayCount: number, all: boolean, signal: AbortSignal): Promise<Report> {
  const days = Array.from({ length: dayCount }, (_, place) =>
    new Date(Date.now() - (dayCount - 1 - place) * DAY_MS).toISOString().slice(0, 10),
  );
  const rows = (query: Record<string, UsageRow["key"]>) => {
    const path = withQuery("/v1/usage", { since: `${days[0]}T00:00:00Z`, all, ...query });
    return getAll<UsageRow>(path, signal);
  };
  const totals = (await rows({ group_by: "model" })).sort((a, b) => b.total_tokens - a.total_tokens);
  const models = await Promise.all(
    totals.map(async (total) => {
      const daily = await rows({ group_by: "day", model: total.key });
      return { total, daily: days.map((day) => daily.find((row) => String(row.key).startsWith(day))) };
    }),
  );
  return { days, models };
}

const SERIES_COLOURS = 6;

export const colourOf = (place: number) => `var(--series-${place % SERIES_COLOURS})`;
