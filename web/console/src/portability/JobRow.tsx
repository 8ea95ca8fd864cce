import { bytes, moment, number } from "../lib/format.ts";
import { Button } from "../ui/Button.tsx";
import { Notice } from "../ui/Notice.tsx";
import { amountsOf, isUnderWay, type Job, removeJob, saveExport, stopImport } from "./jobs.ts";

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
    amountsOf(job) || (status === "done" && `nothing to ${kind}`),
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
      <Button
        className="button quiet"
        onClick={() => (kind === "import" && isUnderWay(job) ? stopImport(job) : removeJob(job))}
      >
        {isUnderWay(job) ? "Stop" : "Remove"}
      </Button>
      {isUnderWay(job) && <progress aria-label={`${title} progress`} value={total ? done / total : 0} />}
      {error && <Notice problem>{error.message}</Notice>}
      <Skipped job={job} />
    </li>
  );
}

/** It has no total, which would read as a number of chats: other files, and parts of chats that came in, are here too. */
function Skipped({ job: { skipped, skipped_counts: byReason } }: { job: Job }) {
  if (!Object.keys(byReason).length) return null;
  const listed = Map.groupBy(skipped, ({ why }) => why);
  return (
    <details className="skipped">
      <summary>What was left out</summary>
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
