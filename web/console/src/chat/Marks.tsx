/** The lines across a chat that tell of a change in who answers, or in what the model remembers. */

import type { Compaction, Round } from "anabranch-client";
import { count, number } from "../lib/format.ts";
import { Icon } from "../ui/Icon.tsx";
import { handoffTarget } from "./RoundCard.tsx";

export function CompactionMark({ messages, tokens_before, tokens_after }: Compaction) {
  return (
    <p className="mark" title={`From ${number(tokens_before)} tokens to ${number(tokens_after)}`}>
      <Icon name="memory" />
      To make room, the model now has a summary of {count(messages, "earlier message")}
    </p>
  );
}

export function TruncationMark({ messages }: { messages: number }) {
  return (
    <p className="mark">
      <Icon name="memory" />
      No summary could be made, so the model answered without {count(messages, "earlier message")}
    </p>
  );
}

export function AgentMark({ agent }: { agent: string }) {
  return (
    <p className="mark">
      <Icon name="agent" />
      <span>
        The agent <strong>{agent}</strong> answers from here
      </span>
    </p>
  );
}

/** Marks the end of a round that has handed the turn to another agent. */
export function HandoffMark({ round }: { round: Round }) {
  if (round.tools.some(({ result }) => !result)) return null;
  const agent = round.tools
    .map(({ name, result }) => !result?.is_error && handoffTarget(name))
    .findLast(Boolean);
  return agent && <AgentMark agent={agent} />;
}
