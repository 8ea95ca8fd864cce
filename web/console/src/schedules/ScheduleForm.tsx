import { useState } from "react";
import { type Chat, titleOf } from "../chat/chats.ts";
import { useAccount } from "../lib/account.ts";
import { useList } from "../lib/queries.ts";
import { Form } from "../ui/Form.tsx";
import { SelectField, TextField } from "../ui/fields.tsx";
import { named } from "../ui/Select.tsx";
import { addSchedule, changeSchedule, type Schedule } from "./schedules.ts";
import { cronOrAt, DAYS, DEFAULT_TIMING, REPEATS, type Timing, timingOf } from "./timing.ts";

const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Changes a schedule, or adds one if it is given none. */
export function ScheduleForm({ schedule, onSaved }: { schedule?: Schedule; onSaved: () => void }) {
  const { agents } = useAccount();
  const [initialTiming] = useState(schedule ? timingOf(schedule) : DEFAULT_TIMING);
  const [timing, setTiming] = useState(initialTiming);
  const [message, setMessage] = useState(schedule?.message ?? "");
  const [timezone, setTimezone] = useState(schedule?.timezone ?? OWN_ZONE);
  const [agent, setAgent] = useState(schedule?.agent ?? "");
  const [chatId, setChatId] = useState(schedule?.chat_id ?? "");

  const save = async () => {
    if (!message.trim()) throw new Error("Write the message that is to be sent.");
    // The gateway refuses a time that has passed, so one that was left alone is not sent again.
    const isRetimed = timing !== initialTiming || timezone !== schedule?.timezone;
    const when = isRetimed ? { ...cronOrAt(timing), timezone } : {};
    const fields = { message, agent: agent || null, chat_id: chatId || null, ...when };
    await (schedule ? changeSchedule(schedule, fields) : addSchedule(fields));
    onSaved();
  };
  const agentNames = new Set([...agents.slice(1).map(({ name }) => name), ...(agent ? [agent] : [])]);
  const zones = new Set([timezone, "UTC", ...Intl.supportedValuesOf("timeZone")]);
  return (
    <Form action="Save" onSubmit={save}>
      <TextField label="Message to send" rows={3} value={message} onChange={setMessage} />
      <TimingFields timing={timing} onChange={(change) => setTiming({ ...timing, ...change })} />
      <SelectField
        label="Time zone"
        options={named([...zones].sort())}
        value={timezone}
        onChange={setTimezone}
      />
      {agentNames.size > 0 && (
        <SelectField
          label="Agent"
          options={[["", "The usual one"], ...named([...agentNames])]}
          value={agent}
          onChange={setAgent}
        />
      )}
      <ChatField value={chatId} onChange={setChatId} />
    </Form>
  );
}

function TimingFields({ timing, onChange }: { timing: Timing; onChange: (change: Partial<Timing>) => void }) {
  const { repeat } = timing;
  const bound = (name: keyof Timing) => ({
    value: timing[name],
    onChange: (value: string) => onChange({ [name]: value }),
  });
  return (
    <>
      <SelectField label="Repeat" options={Object.entries(REPEATS)} {...bound("repeat")} />
      {repeat === "weekly" && <SelectField label="Day" options={Object.entries(DAYS)} {...bound("day")} />}
      {repeat === "once" && (
        <TextField label="Date and time" type="datetime-local" required {...bound("at")} />
      )}
      {repeat === "cron" && (
        <TextField
          label="Cron expression"
          hint="Minute, hour, day of month, month and day of week, such as 0 9 1 * *"
          required
          {...bound("cron")}
        />
      )}
      {repeat !== "once" && repeat !== "cron" && (
        <TextField label="Time" type="time" required {...bound("time")} />
      )}
    </>
  );
}

function ChatField({ value, onChange }: { value: string; onChange: (id: string) => void }) {
  const recent = useList<Chat>("chats", "/v1/chats?limit=50").data ?? [];
  const options = new Map([["", "A new chat each time"]]);
  if (value) options.set(value, "Its present chat");
  for (const chat of recent) options.set(chat.id, titleOf(chat));
  return <SelectField label="Send it to" options={[...options]} value={value} onChange={onChange} />;
}
