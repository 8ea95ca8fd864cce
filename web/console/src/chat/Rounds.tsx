import type { Answer, ToolUse } from "anabranch-client";
import { Fragment, type ReactNode } from "react";
import { Markdown } from "../markdown/Markdown.tsx";
import { HandoffMark } from "./Marks.tsx";
import { RoundCard } from "./RoundCard.tsx";

interface Props {
  answer: Answer;
  /** Shows a call to a sub-agent. A sub-agent's own answer has none. */
  subAgent?: (tool: ToolUse, turnId: string) => ReactNode;
}

/** What the model thought, said and called, round by round. */
export function Rounds({ answer: { rounds, status, waiting }, subAgent }: Props) {
  return rounds.map((round, place) => {
    const growing = status === "live" && place === rounds.length - 1;
    const tools = round.tools.filter((tool) => !tool.turnId);
    // The round itself where it can be, so that React skips its card.
    const own = tools.length < round.tools.length ? { ...round, tools } : round;
    const card = (
      <RoundCard
        round={own}
        number={place + 1}
        live={growing && !waiting && (own === round || tools.length > 0)}
      />
    );
    // What the model says in a round comes after its thought, but before its tools.
    return (
      // biome-ignore lint/suspicious/noArrayIndexKey: a round is known by its place
      <Fragment key={place}>
        {round.thought && card}
        {round.text && <Markdown text={round.text} growing={growing} />}
        {!round.thought && tools.length > 0 && card}
        {round.tools.map((tool) => tool.turnId && subAgent?.(tool, tool.turnId))}
        <HandoffMark round={round} />
      </Fragment>
    );
  });
}
