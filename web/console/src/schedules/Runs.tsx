import type { Reply } from "anabranch-client";
import { moment } from "../lib/format.ts";
import { useList } from "../lib/queries.ts";
import { chatAddress } from "../lib/route.ts";
import { Listed, RowText } from "../ui/Listed.tsx";

type Run = Reply<"ScheduleRun">;

const STATUSES: Record<Run["status"], string> = {
  held: "queued",
  queued: "queued",
  running: "under way",
  waiting: "waits for you",
  done: "done",
  aborted: "stopped",
  failed: "failed",
  skipped: "skipped",
};

export function Runs({ scheduleId }: { scheduleId: string }) {
  const list = useList<Run>("schedules", `/v1/schedules/${scheduleId}/runs`);
  return (
    <Listed label="Runs" list={list} nothing="It has not run yet.">
      {({ due_at, status, reason, chat_id }) => (
        <li key={due_at}>
          <RowText facts={[reason?.message ?? null]}>
            <strong>{moment(due_at)}</strong> <span className={`tag ${status}`}>{STATUSES[status]}</span>
          </RowText>
          {chat_id && (
            <a className="button" href={chatAddress(chat_id)}>
              Open the chat
            </a>
          )}
        </li>
      )}
    </Listed>
  );
}
