import { useCallback, useState } from "react";
import { useAccount } from "../lib/account.ts";
import { compact, duration, money, number } from "../lib/format.ts";
import { useLoad } from "../lib/load.ts";
import { PageHeader } from "../shell/PageHeader.tsx";
import { Choice } from "../ui/Choice.tsx";
import { Notice } from "../ui/Notice.tsx";
import { Chart } from "./Chart.tsx";
import { ModelTable } from "./ModelTable.tsx";
import { loadReport, type Report, sum } from "./report.ts";
import "./usage.css";

const PERIODS = [7, 30, 90].map((days): [number, string] => [days, `${days} days`]);
const SCOPES: [boolean, string][] = [
  [false, "Mine"],
  [true, "Everyone"],
];

export function UsagePage() {
  const { admin } = useAccount();
  const [dayCount, setDayCount] = useState(30);
  const [all, setAll] = useState(false);
  const { data, error } = useLoad(
    useCallback((signal) => loadReport(dayCount, all, signal), [dayCount, all]),
  );
  return (
    <>
      <PageHeader title="Usage" />
      <div className="page">
        <div>
          <div className="toolbar usage-filters">
            <Choice label="Period" options={PERIODS} value={dayCount} onChange={setDayCount} />
            {admin && <Choice label="Whose usage" options={SCOPES} value={all} onChange={setAll} />}
          </div>
          {error && <Notice problem>{error.message}</Notice>}
          {data?.models.length === 0 && <p className="card nothing">No model was called in this period.</p>}
          {data && data.models.length > 0 && <Figures report={data} />}
        </div>
      </div>
    </>
  );
}

function Figures({ report }: { report: Report }) {
  const totals = report.models.map((model) => model.total);
  const priced = totals.some((row) => row.cost !== null);
  const timed = totals.filter((row) => row.mean_first_token_ms !== null);
  const waited = sum(timed.map((row) => (row.mean_first_token_ms ?? 0) * row.calls));
  const figures = {
    Tokens: number(sum(totals.map((row) => row.total_tokens))),
    Cost: priced ? money(sum(totals.map((row) => row.cost))) : "–",
    "Model calls": number(sum(totals.map((row) => row.calls))),
    "First token, mean": timed.length ? duration(waited / sum(timed.map((row) => row.calls))) : "–",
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
        <Chart title="Time to first token" report={report} field="mean_first_token_ms" format={duration} />
      </div>
      <ModelTable totals={totals} />
    </>
  );
}
