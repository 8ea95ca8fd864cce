import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { useState } from "react";
import { useAccount } from "../lib/account.ts";
import { compact, duration, money } from "../lib/format.ts";
import { REPORT_POLL_MS, useGet } from "../lib/queries.ts";
import { Meters } from "../limits/Meters.tsx";
import { Choice } from "../ui/Choice.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { type Column, Table } from "../ui/Table.tsx";
import { Chart, Swatch } from "./Chart.tsx";
import { FIGURE_COLUMNS, nameOf, SmallPrint, Totals } from "./figures.tsx";
import { colourOf, loadReport, type Report, type UsageRow } from "./report.ts";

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
    refetchInterval: all && REPORT_POLL_MS,
  });
  const me = useGet<Reply<"Me">>("limits", "/v1/me");
  return (
    <>
      <div className="toolbar usage-filters">
        <Choice label="Period" options={PERIODS} value={dayCount} onChange={setDayCount} />
        {admin && <Choice label="Whose usage" options={SCOPES} value={all} onChange={setAll} />}
      </div>
      <Loaded query={report}>{(data) => <Figures report={data} />}</Loaded>
      <h2 className="section-title">Your limits</h2>
      <Loaded query={me}>{({ limits }) => <Meters limits={limits} />}</Loaded>
    </>
  );
}

function Figures({ report }: { report: Report }) {
  if (!report.models.length) return <p className="card nothing">No model was used in this period.</p>;
  const totals = report.models.map(({ total }) => total);
  const model: Column<UsageRow> = {
    heading: "Model",
    cell: (row) => <Swatch name={nameOf(row)} colour={colourOf(totals.indexOf(row))} />,
  };
  return (
    <>
      <Totals rows={totals} />
      <Chart title="Tokens" report={report} field="total_tokens" format={compact} stacked legend />
      <div className="chart-pair">
        <Chart title="Cost" report={report} field="cost" format={money} stacked />
        <Chart title="Wait for a reply" report={report} field="mean_first_token_ms" format={duration} />
      </div>
      <Table label="Usage by model" columns={[model, ...FIGURE_COLUMNS]} rows={totals} />
      <SmallPrint rows={totals} />
    </>
  );
}
