import { duration, money, number } from "../lib/format.ts";
import { Swatch } from "./Chart.tsx";
import { colourOf, type UsageRow } from "./report.ts";

const HEADINGS = ["Model", "Calls", "Tokens in", "Tokens out", "Cost", "Wait", "Whole reply"];

const orDash = (value: number | null, format: (value: number) => string) =>
  value === null ? "–" : format(value);

export function ModelTable({ totals }: { totals: UsageRow[] }) {
  return (
    <>
      <div className="card model-table" tabIndex={0}>
        <table aria-label="Usage by model">
          <thead>
            <tr>
              {HEADINGS.map((heading) => (
                <th key={heading}>{heading}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {totals.map((row, place) => (
              <tr key={row.key}>
                <td>
                  <Swatch name={row.estimated ? `${row.key} *` : row.key} colour={colourOf(place)} />
                </td>
                <td>{number(row.calls)}</td>
                <td>{number(row.prompt_tokens)}</td>
                <td>{number(row.completion_tokens)}</td>
                <td>{orDash(row.cost, money)}</td>
                <td>{orDash(row.mean_first_token_ms, duration)}</td>
                <td>{orDash(row.mean_response_time_ms, duration)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <p className="muted small-print">
        A token is about three quarters of a word. The wait lasts until a reply begins. Times are averages,
        and days are in UTC.
        {totals.some((row) => row.estimated) && " * Some counts are estimates: the provider gave none."}
      </p>
    </>
  );
}
