import { useQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { useState } from "react";
import { getAll, withQuery } from "../lib/api.ts";
import { count, moment, money, number, sum } from "../lib/format.ts";
import { REPORT_POLL_MS } from "../lib/queries.ts";
import { RowText } from "../ui/Listed.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Select } from "../ui/Select.tsx";
import { Difference } from "./Difference.tsx";
import { PublishButton } from "./PublishButton.tsx";
import type { AgentId, OpenAgent } from "./versions.ts";

type Usage = Reply<"UsageGroup">;
type Ratings = Reply<"RatingGroup">;

/** An agent's versions, each with its usage and ratings, and the difference between any two. */
export function History({ agent }: { agent: OpenAgent }) {
  const report = useQuery({
    queryKey: ["reports", "versions", agent.org, agent.name],
    queryFn: ({ signal }) => loadReport(agent, signal),
    refetchInterval: REPORT_POLL_MS,
  });
  const figuresOf = (version: number | null) => (
    <Figures
      usage={report.data?.usage.filter((row) => versionOf(row) === version) ?? []}
      ratings={report.data?.ratings.filter((row) => versionOf(row) === version) ?? []}
    />
  );
  if (!agent.versions.length) return <p className="card nothing">Save a draft, and it is listed here.</p>;
  return (
    <>
      <Comparison agent={agent} />
      <Loaded query={report}>{() => null}</Loaded>
      <ul className="card rows wrapping-rows" aria-label="Versions">
        {agent.versions.map((each) => (
          <li key={each.version}>
            <RowText facts={[each.author, moment(each.created_at)]}>
              <strong>Version {each.version}</strong>{" "}
              {each.published && <span className="tag done">published</span>}
              {each === agent.draft && <span className="tag">draft</span>}
              {figuresOf(each.version)}
            </RowText>
            {!each.published && <PublishButton agent={agent} version={each} />}
          </li>
        ))}
        {report.data?.usage.some((row) => versionOf(row) === null) && (
          <li>
            <RowText facts={[]}>
              <strong>The server's own</strong>
              {figuresOf(null)}
            </RowText>
          </li>
        )}
      </ul>
    </>
  );
}

async function loadReport({ org, name }: AgentId, signal: AbortSignal) {
  const query = { org, agent: name, group_by: "agent_version" };
  const [usage, ratings] = await Promise.all([
    getAll<Usage>(withQuery("/v1/usage", { ...query, all: true, since: "2000-01-01" }), signal),
    getAll<Ratings>(withQuery("/v1/feedback", query), signal),
  ]);
  // Without an organisation the operator's reports cover them all, and each has its own agent of this name.
  const isOurs = ({ keys }: Usage | Ratings) => !keys.org;
  return { usage: usage.filter(isOurs), ratings: ratings.filter(isOurs) };
}

/** Null stands for all the versions from the settings file, which has numbers of its own. */
const versionOf = ({ keys }: Usage | Ratings) => (keys.agent_source === "org" ? keys.agent_version : null);

function Figures({ usage, ratings }: { usage: Usage[]; ratings: Ratings[] }) {
  if (!usage.length) return null;
  const calls = sum(usage.map((row) => row.calls));
  const figures = [
    `${number(sum(ratings.map(({ up }) => up)))} good, ${number(sum(ratings.map(({ down }) => down)))} bad`,
    count(calls, "model call"),
    count(sum(usage.map((row) => row.total_tokens)), "token"),
    usage.some(({ cost }) => cost !== null) && `cost ${money(sum(usage.map(({ cost }) => cost)))}`,
  ];
  return <p>{figures.filter(Boolean).join(" · ")}</p>;
}

function Comparison({ agent: { versions, published } }: { agent: OpenAgent }) {
  const [newest, previous] = versions;
  const [chosen, setChosen] = useState<{ from?: string; to?: string }>({});
  const {
    from = String((published === newest ? previous : published)?.version ?? ""),
    to = String(newest?.version),
  } = chosen;
  const numbered = (text: string) => versions.find(({ version }) => String(version) === text);
  const options = versions.map(({ version }): [string, string] => [String(version), `Version ${version}`]);
  const after = numbered(to);
  return (
    <section className="card padded" aria-label="Difference">
      <div className="toolbar">
        From
        <Select
          label="Compare from"
          options={[...options, ["", "Its base"]]}
          value={from}
          onChange={(from) => setChosen({ from, to })}
        />
        to
        <Select label="Compare to" options={options} value={to} onChange={(to) => setChosen({ from, to })} />
      </div>
      {after && <Difference before={numbered(from)} after={after} />}
    </section>
  );
}
