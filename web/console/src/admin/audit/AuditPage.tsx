import type { Reply } from "anabranch-client";
import { useState } from "react";
import { useAccount } from "../../lib/account.ts";
import { withQuery } from "../../lib/api.ts";
import { moment } from "../../lib/format.ts";
import { useList } from "../../lib/queries.ts";
import { Loaded, ShowMore } from "../../ui/Loaded.tsx";
import { Select } from "../../ui/Select.tsx";
import { type Column, Table } from "../../ui/Table.tsx";
import { CsvButton } from "../CsvButton.tsx";
import { useOrg } from "../org.ts";
import { ACTIONS } from "./actions.ts";

type Entry = Reply<"AuditEntry">;

const COLUMNS: Column<Entry>[] = [
  { heading: "When", cell: ({ at }) => <time title={at}>{moment(at)}</time> },
  { heading: "Who", cell: actorOf },
  { heading: "What", cell: ({ action }) => <span title={action}>{ACTIONS[action] ?? action}</span> },
  { heading: "Target", cell: ({ target }) => <code className="wrapped">{target}</code> },
];
const ORG_COLUMN: Column<Entry> = { heading: "Organisation", cell: ({ org }) => org ?? "–" };

export default function AuditPage() {
  const { operator } = useAccount();
  const org = useOrg();
  const [action, setAction] = useState("");
  const path = withQuery("/v1/audit", { org, action });
  const list = useList<Entry>("logs", path);
  const actions: [string, string][] = [["", "All actions"], ...Object.entries(ACTIONS)];
  const columns = operator ? COLUMNS.toSpliced(1, 0, ORG_COLUMN) : COLUMNS;
  return (
    <>
      <div className="toolbar filters">
        <Select label="Action" options={actions} value={action} onChange={setAction} />
        <CsvButton path={path} name="audit-log" />
      </div>
      <Loaded query={list}>
        {(entries) =>
          entries.length ? (
            <Table label="Audit log" columns={columns} rows={entries} />
          ) : (
            <p className="card nothing">{action ? "No entry matches." : "Nothing is recorded yet."}</p>
          )
        }
      </Loaded>
      <ShowMore list={list} />
    </>
  );
}

function actorOf({ actor, actor_org, action, org }: Entry) {
  if (!actor)
    return <span className="muted">{action === "retention.erase" ? "The server" : "A command"}</span>;
  // Only the operator acts on an organisation from outside it.
  const isOperator = org !== null && actor_org === null;
  return (
    <>
      {actor} {isOperator && <span className="tag">operator</span>}
    </>
  );
}
