import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { useAccount } from "../lib/account.ts";
import { compact, duration, money, number } from "../lib/format.ts";
import { Choice } from "../ui/Choice.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Chart } from "./Chart.tsx";
import { ModelTable } from "./ModelTable.tsx";
import { loadReport, type Report, sum } from "./report.ts";
import "./usage.css";

/** A report sums many rows, so it is asked for less often than a list. */
const POLL_MS = 60_000;
const PERIODS = [7, 30, 90].map((days): [number, string] => [days, `${days} days`]);
const SCOPES: [boolean, string][] = [
  [false, "Mine"],
  [true, "Everyone"],
];

export default function UsagePage() {
  const { admin } = useAccount();
  const [dayCount, setDayCount] = useState(30);
  const [all, setAll] = useState(false);
  const report = useQuery({
    queryKey: ["usage", dayCount, all],
    queryFn: ({ signal }) => loadReport(dayCount, all, signal),
    placeholderData: keepPreviousData,
    refetchInterval: POLL_MS,
  });
  return (
    <>
      <div className="toolbar usage-filters">
        <Choice label="Period" options={PERIODS} value={dayCount} onChange={setDayCount} />
        {admin && <Choice label="Whose usage" options={SCOPES} value={all} onChange={setAll} />}
      </div>
      <Loaded query={report}>{(data) => <Figures report={data} />}</Loaded>
    </>
  );
}

function Figures({ report }: { report: Report }) {
  if (!report.models.length) return <p className="card nothing">No model was used in this period.</p>;
  const totals = report.models.map((model) => model.total);
  const priced = totals.some((row) => row.cost !== null);
  const timed = totals.filter((row) => row.mean_first_token_ms !== null);
  const waited = sum(timed.map((row) => (row.mean_first_token_ms ?? 0) * row.calls));
  const figures = {
    Tokens: number(sum(totals.map((row) => row.total_tokens))),
    Cost: priced ? money(sum(totals.map((row) => row.cost))) : "–",
    "Model calls": number(sum(totals.map((row) => row.calls))),
    "Average wait": timed.length ? duration(waited / sum(timed.map((row) => row.calls))) : "–",
  };
  return (
    <>
      <dl className="figures">
        {Object.entries(figures).map(([name, value]) => (
          <div key={name} className="card">
            <dt className="muted">{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      <Chart title="Tokens" report={report} field="total_tokens" format={compact} stacked legend />
      <div className="chart-pair">
        <Chart title="Cost" report={report} field="cost" format={money} stacked />
        <Chart title="Wait for a reply" report={report} field="mean_first_token_ms" format={duration} />
      </div>
      <ModelTable totals={totals} />
    </>
  );
}
