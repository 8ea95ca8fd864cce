import { bytes, count, moment, number, sum } from "../lib/format.ts";
import { Button } from "../ui/Button.tsx";
import { Notice } from "../ui/Notice.tsx";
import { isUnderWay, type Job, removeJob, saveExport } from "./jobs.ts";

const STATUSES = {
  uploading: "being sent",
  queued: "waiting",
  running: "under way",
  done: "done",
  failed: "failed",
};

export function JobRow({ job }: { job: Job }) {
  const { kind, status, done, total, error, size, created_at, expires_at } = job;
  const title = kind === "export" ? "Export" : "Import";
  const hasFile = kind === "export" && status === "done";
  const facts = [
    moment(created_at),
    amounts(job),
    hasFile && size && bytes(size),
    hasFile && expires_at && `kept until ${moment(expires_at)}`,
  ];
  return (
    <li>
      <div className="row-text">
        <strong>{title}</strong>{" "}
        <output className={`tag ${isUnderWay(job) ? "pending" : status}`}>{STATUSES[status]}</output>
        <p className="muted">{facts.filter(Boolean).join(" · ")}</p>
      </div>
      {hasFile && (
        <Button className="button primary" onClick={() => saveExport(job)}>
          Download
        </Button>
      )}
      <Button className="button quiet" onClick={() => removeJob(job)}>
        {isUnderWay(job) ? "Stop" : "Remove"}
      </Button>
      {isUnderWay(job) && <progress aria-label={`${title} progress`} value={total ? done / total : 0} />}
      {error && <Notice problem>{error.message}</Notice>}
      <Skipped job={job} />
    </li>
  );
}

function amounts({ kind, counts, status }: Job): string {
  const some = Object.entries(counts).filter(([, amount]) => amount);
  if (!some.length) return status === "done" ? `nothing to ${kind}` : "";
  return some.map(([nouns, amount]) => count(amount, nouns.slice(0, -1))).join(", ");
}

function Skipped({ job: { skipped, skipped_counts: byReason } }: { job: Job }) {
  const total = sum(Object.values(byReason));
  if (!total) return null;
  const listed = Map.groupBy(skipped, ({ why }) => why);
  return (
    <details className="skipped">
      <summary>{number(total)} skipped</summary>
      <dl tabIndex={0}>
        {Object.entries(byReason).map(([why, amount]) => {
          const names = listed.get(why)?.map(({ name }) => name) ?? [];
          const more = amount - names.length;
          return (
            <div key={why}>
              <dt>{why}</dt>
              <dd className="muted" dir="auto">
                {[...names, more > 0 && `${number(more)} not listed`].filter(Boolean).join(" · ")}
              </dd>
            </div>
          );
        })}
      </dl>
    </details>
  );
}
