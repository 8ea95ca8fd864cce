/** The parts that a user's own usage and an admin's report have in common. */

import { duration, money, number, orDash, sum } from "../lib/format.ts";
import type { Column } from "../ui/Table.tsx";
import type { UsageRow } from "./report.ts";
import "./usage.css";

const FIGURES: Record<string, (row: UsageRow) => string> = {
  Calls: (row) => number(row.calls),
  "Tokens in": (row) => number(row.prompt_tokens),
  "Tokens out": (row) => number(row.completion_tokens),
  Cost: (row) => orDash(row.cost, money),
  Wait: (row) => orDash(row.mean_first_token_ms, duration),
  "Whole reply": (row) => orDash(row.mean_response_time_ms, duration),
};

export const FIGURE_COLUMNS = Object.entries(FIGURES).map(
  ([heading, cell]): Column<UsageRow> => ({ heading, cell, figure: true }),
);

/** A row's first key, with the star that the small print explains. */
export const nameOf = ({ key, estimated }: UsageRow) => `${key ?? "–"}${estimated ? " *" : ""}`;

export function Totals({ rows }: { rows: UsageRow[] }) {
  const priced = rows.some((row) => row.cost !== null);
  const timed = rows.filter((row) => row.mean_first_token_ms !== null);
  const waited = sum(timed.map((row) => (row.mean_first_token_ms ?? 0) * row.calls));
  const figures = {
    Tokens: number(sum(rows.map((row) => row.total_tokens))),
    Cost: priced ? money(sum(rows.map((row) => row.cost))) : "–",
    "Model calls": number(sum(rows.map((row) => row.calls))),
    "Average wait": timed.length ? duration(waited / sum(timed.map((row) => row.calls))) : "–",
  };
  return (
    <dl className="figures">
      {Object.entries(figures).map(([name, value]) => (
        <div key={name} className="card">
          <dt className="muted">{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function SmallPrint({ rows }: { rows: UsageRow[] }) {
  return (
    <p className="muted small-print">
      A token is about three quarters of a word. The wait lasts until a reply begins. Times are averages, and
      days are in UTC.
      {rows.some((row) => row.estimated) && " * Some counts are estimates: the provider gave none."}
    </p>
  );
}
