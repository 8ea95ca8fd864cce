import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { getAll, withQuery } from "../../lib/api.ts";
import { REPORT_POLL_MS } from "../../lib/queries.ts";
import { Button } from "../../ui/Button.tsx";
import { Loaded } from "../../ui/Loaded.tsx";
import { named, Select } from "../../ui/Select.tsx";
import { type Column, Table } from "../../ui/Table.tsx";
import { FIGURE_COLUMNS, nameOf, SmallPrint, Totals } from "../../usage/figures.tsx";
import type { UsageRow } from "../../usage/report.ts";
import { CsvButton } from "../CsvButton.tsx";
import { useOrg } from "../org.ts";
import { periods } from "./periods.ts";

const HEADINGS = { org: "Organisation", user: "User", agent: "Agent", model: "Model" };
const SHOWN_AT_ONCE = 200;

type Dimension = keyof typeof HEADINGS;

export default function UsageReportPage() {
  const { operator } = useAccount();
  const org = useOrg();
  const [period, setPeriod] = useState("This month");
  const [chosen, setChosen] = useState<Dimension[]>(["user"]);
  const offered = (Object.keys(HEADINGS) as Dimension[]).filter((each) => operator || each !== "org");
  const spans = periods(new Date());
  const groupBy = offered.filter((each) => chosen.includes(each));
  const path = withQuery("/v1/usage", { all: true, org, group_by: groupBy, ...spans[period] });
  const report = useQuery({
    queryKey: ["reports", path],
    queryFn: async ({ signal }) =>
      (await getAll<UsageRow>(path, signal)).sort((a, b) => b.total_tokens - a.total_tokens),
    placeholderData: keepPreviousData,
    refetchInterval: REPORT_POLL_MS,
  });

  const toggle = (dimension: Dimension) => {
    const others = chosen.filter((each) => each !== dimension);
    if (!chosen.includes(dimension)) setChosen([...chosen, dimension]);
    else if (others.length) setChosen(others);
  };
  return (
    <>
      <div className="toolbar filters">
        <Select label="Period" options={named(Object.keys(spans))} value={period} onChange={setPeriod} />
        <CsvButton path={path} name={`usage-${spans[period]?.since}`} />
      </div>
      <fieldset className="toolbar toggles" aria-label="Group by">
        <span className="muted">By</span>
        {offered.map((each) => (
          <Button
            key={each}
            repeats
            className="chip"
            aria-pressed={chosen.includes(each)}
            onClick={() => toggle(each)}
          >
            {HEADINGS[each]}
          </Button>
        ))}
      </fieldset>
      <Loaded query={report}>{(rows) => <Report rows={rows} />}</Loaded>
    </>
  );
}

function Report({ rows }: { rows: UsageRow[] }) {
  const [length, setLength] = useState(SHOWN_AT_ONCE);
  if (!rows[0]) return <p className="card nothing">No model was used in this period.</p>;
  // The gateway adds the organisation to a user where names alone would not tell users apart.
  const names = (Object.keys(rows[0].keys) as Dimension[]).map(
    (dimension, place): Column<UsageRow> => ({
      heading: HEADINGS[dimension],
      cell: (row) => (place ? (row.keys[dimension] ?? "–") : nameOf(row)),
    }),
  );
  return (
    <>
      <Totals rows={rows} />
      <Table label="Usage" columns={[...names, ...FIGURE_COLUMNS]} rows={rows.slice(0, length)} />
      {rows.length > length && (
        <Button className="button quiet" onClick={() => setLength(length + SHOWN_AT_ONCE)}>
          Show more
        </Button>
      )}
      <SmallPrint rows={rows} />
    </>
  );
}
