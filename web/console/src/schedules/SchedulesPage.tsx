import { useState } from "react";
import { moment } from "../lib/format.ts";
import { useList } from "../lib/queries.ts";
import { AddButton } from "../ui/AddButton.tsx";
import { Button, IconButton } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Listed, RowText } from "../ui/Listed.tsx";
import { Runs } from "./Runs.tsx";
import { ScheduleForm } from "./ScheduleForm.tsx";
import { changeSchedule, deleteSchedule, type Schedule } from "./schedules.ts";
import { inWords, timingOf } from "./timing.ts";

export default function SchedulesPage() {
  const list = useList<Schedule>("schedules", "/v1/schedules");
  return (
    <>
      <div className="toolbar">
        <p className="lead">A schedule sends a message for you at set times, also while you are away.</p>
        <AddButton label="New schedule">{(close) => <ScheduleForm onSaved={close} />}</AddButton>
      </div>
      <Listed label="Schedules" list={list} nothing="You have no schedule.">
        {(schedule) => <Row key={schedule.id} schedule={schedule} />}
      </Listed>
    </>
  );
}

function Row({ schedule }: { schedule: Schedule }) {
  const [open, setOpen] = useState<"runs" | "form">();
  const close = () => setOpen(undefined);
  const { message, timezone, agent, next_at, paused, pause_reason: reason } = schedule;
  const when = `${inWords(timingOf(schedule))} (${timezone})`;
  const facts = [
    when,
    agent && `with ${agent}`,
    next_at && `next on ${moment(next_at)}, your time`,
    reason?.code !== "by_user" && (reason?.message ?? null),
  ];
  return (
    <li>
      <RowText facts={facts}>
        <strong className="clamped" dir="auto">
          {message}
        </strong>
      </RowText>
      {!next_at && <span className={paused ? "tag partial" : "tag"}>{paused ? "paused" : "ended"}</span>}
      <Button className="button quiet" onClick={() => setOpen("runs")}>
        Runs
      </Button>
      {(paused || next_at) && (
        <Button onClick={() => changeSchedule(schedule, { paused: !paused })}>
          {paused ? "Resume" : "Pause"}
        </Button>
      )}
      <IconButton icon="edit" label="Edit the schedule" onClick={() => setOpen("form")} />
      <IconButton icon="bin" label="Delete the schedule" onClick={() => deleteSchedule(schedule)} />
      {open === "runs" && (
        <Dialog title="Runs" detail={when} onClose={close}>
          <Runs scheduleId={schedule.id} />
        </Dialog>
      )}
      {open === "form" && (
        <Dialog shape="prompt" title="Edit the schedule" onClose={close}>
          <ScheduleForm schedule={schedule} onSaved={close} />
        </Dialog>
      )}
    </li>
  );
}
