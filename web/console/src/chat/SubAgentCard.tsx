import { type Answer, applyChunk, NO_ANSWER_YET, type ToolUse, Turn } from "anabranch-client";
import { useEffect, useState } from "react";
import { connection } from "../lib/api.ts";
import { explain } from "../lib/problems.ts";
import { statusOf } from "../lib/queries.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Notice } from "../ui/Notice.tsx";
import { Rounds } from "./Rounds.tsx";

const RETRY_MS = 1000;

interface Props {
  tool: ToolUse;
  turnId: string;
  /** What the parent waits for. A child's call is among that as `CHILD_TURN_ID:CALL_ID`. */
  waiting: Answer["waiting"];
}

/** A task that was given to another agent. It opens to that agent's own steps and answer, as they come. */
export function SubAgentCard({ tool, turnId, waiting }: Props) {
  const [open, setOpen] = useState(false);
  const { name, result } = tool;
  const task = String((tool.arguments as { task?: unknown }).task ?? "");
  const waits = waiting?.calls.some(({ id }) => id === tool.id || id.startsWith(`${turnId}:`));
  const state = !result
    ? waits
      ? "Needs approval"
      : "Working"
    : !result.was_run
      ? "Not asked"
      : result.is_error
        ? "Failed"
        : "Done";
  return (
    // The name lets one be open at a time, since over HTTP/1.1 a browser has only six connections to a host.
    <details
      className="round sub-agent"
      name="sub-agent"
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary>
        {result ? <Icon name={result.is_error ? "alert" : "agent"} /> : <span className="spinner" />}
        <strong>{name.replace(/^ask_/, "")}</strong>
        <span className="clipped muted">{task}</span>
        <span className="round-number">{state}</span>
        <Icon name="down" />
      </summary>
      {open && (
        <div className="sub-agent-work">
          <p className="thought" dir="auto" tabIndex={0}>
            {task}
          </p>
          {result?.was_run !== false && <Work turnId={turnId} result={result} />}
          {result?.is_error && <Notice problem>{result.content}</Notice>}
        </div>
      )}
    </details>
  );
}

function Work({ turnId, result }: { turnId: string; result: ToolUse["result"] }) {
  const { answer, failure } = useAnswer(turnId, !result);
  const isMissing = statusOf(failure) === 404;
  if (isMissing && !result) return <p className="muted">It has not started yet.</p>;
  // An imported chat has a sub-agent's answer, but not its turn.
  if (isMissing) return !result?.is_error && <Markdown text={result?.content ?? ""} />;
  return (
    <>
      <Rounds answer={answer} />
      {failure ? (
        <Notice problem>{explain(failure)}</Notice>
      ) : (
        answer.status === "live" && !answer.waiting && <div className="working" />
      )}
    </>
  );
}

/** Reads a turn from its start. While it is `expected`, one that does not exist yet is asked for again. */
function useAnswer(turnId: string, expected: boolean) {
  const [state, setState] = useState<{ answer: Answer; failure?: unknown }>({ answer: NO_ANSWER_YET });
  const [attempt, setAttempt] = useState(0);
  // biome-ignore lint/correctness/useExhaustiveDependencies: each attempt reads the turn anew
  useEffect(() => {
    const turn = Turn.follow(connection, turnId);
    let [answer, isWanted] = [NO_ANSWER_YET, true];
    const read = async () => {
      for await (const chunk of turn.events()) {
        answer = applyChunk(answer, chunk);
        if (isWanted) setState({ answer });
      }
    };
    read().catch((failure) => isWanted && setState({ answer, failure }));
    return () => {
      isWanted = false;
      turn.close();
    };
  }, [turnId, attempt]);
  useEffect(() => {
    if (!expected || statusOf(state.failure) !== 404) return;
    // The timer is not cleared, so that a child that has ended meanwhile is still read.
    setTimeout(() => setAttempt((count) => count + 1), RETRY_MS);
  }, [expected, state.failure]);
  return state;
}
