import type { Round, ToolUse } from "anabranch-client";
import { memo, useState } from "react";
import { duration } from "../lib/format.ts";
import { Icon } from "../ui/Icon.tsx";

/** The built-in tools in plain words. Any other goes by its name. */
const TOOL_LABELS: Record<string, string> = {
  search_notes: "Search notes",
  list_notes: "List notes",
  read_note: "Read a note",
  write_note: "Write a note",
  edit_note: "Edit a note",
  delete_note: "Delete a note",
  read_attachment: "Read an attachment",
  web_search: "Search the web",
  search_chats: "Search your chats",
  remember: "Remember",
  forget: "Forget a memory",
  current_time: "Check the time",
};

/** The agent that a tool hands the turn to, if it is such a tool. */
export const handoffTarget = (tool: string) => /^transfer_to_(.+)/.exec(tool)?.[1];

export function toolLabel(tool: string): string {
  const agent = handoffTarget(tool);
  if (agent) return `Hand over to ${agent}`;
  return Object.hasOwn(TOOL_LABELS, tool) ? (TOOL_LABELS[tool] as string) : tool;
}

interface Props {
  round: Round;
  number: number;
  live: boolean;
}

/** A round's thought and tools, folded to one line. */
export const RoundCard = memo(function RoundCard({ round, number, live }: Props) {
  const { thought, text, tools } = round;
  const [open, setOpen] = useState(false);
  const working = live && (tools.length ? tools.some((tool) => !tool.result) : !text);
  const failed = tools.some((tool) => tool.result?.is_error);
  const names = [...new Set(tools.map(({ name }) => toolLabel(name)))].join(", ");
  return (
    <details className="round" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {working ? (
          <span className="spinner" />
        ) : (
          <Icon name={failed ? "alert" : names ? "tool" : "thought"} />
        )}
        <strong>{names || (working ? "Thinking" : "Thought")}</strong>
        <span className="clipped muted">{gist(round, working)}</span>
        <span className="round-number">Step {number}</span>
        <Icon name="down" />
      </summary>
      {open && thought && (
        <p className="thought" dir="auto" tabIndex={0}>
          {thought.trim()}
        </p>
      )}
      {open && tools.map((tool) => <ToolDetails key={tool.id} tool={tool} />)}
    </details>
  );
});

function ToolDetails({ tool: { name, arguments: values, result } }: { tool: ToolUse }) {
  return (
    <section className="tool">
      <h3>
        <code>{name}</code>
        {result?.was_run && <span className="muted">{duration(result.duration_ms)}</span>}
      </h3>
      <h4>Input</h4>
      <pre tabIndex={0}>{JSON.stringify(values, null, 2)}</pre>
      {result && (
        <>
          <h4>{!result.was_run ? "Not run" : result.is_error ? "Error" : "Result"}</h4>
          <pre tabIndex={0} className={result.is_error ? "failed" : undefined}>
            {result.content}
          </pre>
        </>
      )}
    </section>
  );
}

/** The tools' first arguments, which mostly say what they are for, or else a line of the thought. */
function gist({ thought, tools }: Round, working: boolean): string {
  const firstTexts = tools.flatMap(
    (tool) => Object.values(tool.arguments ?? {}).find((value) => typeof value === "string") ?? [],
  );
  if (tools.length) return firstTexts.join(" · ").slice(0, 200);
  const text = thought.trim();
  return (working ? text.slice(text.lastIndexOf("\n") + 1) : text).slice(0, 200);
}
