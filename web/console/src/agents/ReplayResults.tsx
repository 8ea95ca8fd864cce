import { useQuery } from "@tanstack/react-query";
import { download, type Failure, type Reply } from "anabranch-client";
import { useEffect, useRef } from "react";
import { Folded } from "../admin/Folded.tsx";
import { connection } from "../lib/api.ts";
import { saveFile } from "../lib/files.ts";
import { count, duration, money, sum } from "../lib/format.ts";
import { statusOf, useGet } from "../lib/queries.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { Button } from "../ui/Button.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";

type Comparison = Reply<"ReplayLine">;
type Side = Reply<"ReplayAnswer">;

const hasEnded = (job: Reply<"Job"> | undefined) => job?.status === "done" || job?.status === "failed";

/** A replay's progress, and then its old and new answers side by side. */
export function ReplayResults({ jobId }: { jobId: string }) {
  const job = useGet<Reply<"Job">>("jobs", `/v1/jobs/${jobId}`);
  const heading = useRef<HTMLHeadingElement>(null);
  const isRunning = job.data !== undefined && !hasEnded(job.data);
  useEffect(() => {
    if (isRunning) heading.current?.scrollIntoView();
  }, [isRunning]);
  // It has expired, or was removed from the list of jobs.
  if (statusOf(job.error) === 404) return null;
  return (
    <>
      <h3 className="section-title" ref={heading}>
        The last replay
      </h3>
      <Loaded query={job}>
        {({ status, done, total, error }) => {
          if (status === "done") return <Answers jobId={jobId} asked={total} />;
          if (status === "failed") return <Notice problem>{error?.message}</Notice>;
          return (
            <Notice>
              Replayed {done} of {count(total, "turn")}…
            </Notice>
          );
        }}
      </Loaded>
    </>
  );
}

function Answers({ jobId, asked }: { jobId: string; asked: number }) {
  const path = `/v1/jobs/${jobId}/file`;
  // Each read is an entry in the audit log, so there is one for each time that this is shown.
  const file = useQuery({
    queryKey: ["replay", path],
    queryFn: async () => {
      const lines = (await (await download(connection, path)).text()).split("\n").filter(Boolean);
      return lines.map((line): Comparison => JSON.parse(line));
    },
    staleTime: "static",
    gcTime: 0,
  });
  return (
    <Loaded query={file}>
      {(cases) => (
        <>
          <div className="toolbar">
            <div className="row-text replay-totals" role="status">
              <p>{outcomesOf(cases, asked)}</p>
              <p className="muted">Old: {figuresOf(cases.map((each) => each.old))}</p>
              <p className="muted">New: {figuresOf(cases.map((each) => each.new))}</p>
            </div>
            <Button onClick={() => saveFile(path, "replay.jsonl")}>Save as JSON Lines</Button>
          </div>
          {cases.map((each) => (
            <article key={each.turn_id} className="card padded" aria-label="Replayed turn">
              <p className="verbatim replay-question" dir="auto">
                {each.question}
              </p>
              <div className="side-by-side">
                <Answer title="Old" side={each.old} />
                <Answer title="New" side={each.new} error={each.error} />
              </div>
            </article>
          ))}
        </>
      )}
    </Loaded>
  );
}

function Answer({ title, side, error }: { title: string; side: Side; error?: Failure | null }) {
  const { status, agent, agent_version, model, answer, tool_calls: calls } = side;
  return (
    <div className="replay-side">
      <h4>
        {title}{" "}
        <span className="muted">
          {[agent && `${agent}@${agent_version}`, model].filter(Boolean).join(" · ")}
        </span>{" "}
        {status !== "done" && <span className="tag failed">{status}</span>}
      </h4>
      {calls.length > 0 && <Folded summary={calls.map((call) => call.function).join(", ")} value={calls} />}
      {answer ? <Markdown text={answer} /> : <p className="muted">No text.</p>}
      {error && <Notice>{error.message}</Notice>}
      <p className="muted hint">{figuresOf([side])}</p>
    </div>
  );
}

function outcomesOf(cases: Comparison[], asked: number): string {
  const counted = (status: Side["status"]) => cases.filter((each) => each.new.status === status);
  const answered = counted("done");
  const outcomes: [number, string][] = [
    [answered.filter((each) => each.new.answer !== each.old.answer).length, "answered differently"],
    [answered.filter((each) => each.new.answer === each.old.answer).length, "answered the same"],
    [counted("stopped").length, "stopped at a tool call"],
    [counted("failed").length, "failed"],
    [asked - cases.length, "no longer open to you"],
  ];
  return `Of ${count(asked, "turn")}: ${outcomes.flatMap(([size, text]) => (size ? `${size} ${text}` : [])).join(", ")}.`;
}

function figuresOf(sides: Side[]): string {
  const isPriced = sides.some(({ cost }) => cost !== null);
  return [
    isPriced ? `cost ${money(sum(sides.map(({ cost }) => cost)))}` : "no price",
    count(sum(sides.map(({ usage }) => usage.total_tokens)), "token"),
    duration(sum(sides.map(({ time_ms }) => time_ms))),
  ].join(" · ");
}
