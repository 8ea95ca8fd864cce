import { answerText } from "anabranch-client";
import { Fragment, memo } from "react";
import { Markdown } from "../markdown/Markdown.tsx";
import { Button } from "../ui/Button.tsx";
import { Notice } from "../ui/Notice.tsx";
import { AnswerFooter, useRegenerate } from "./AnswerFooter.tsx";
import { Approvals } from "./Approvals.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { AgentMark, CompactionMark, HandoffMark, TruncationMark } from "./Marks.tsx";
import { NoteChanges } from "./NoteChanges.tsx";
import type { OpenChat } from "./OpenChat.ts";
import { RoundCard } from "./RoundCard.tsx";
import { Sources } from "./Sources.tsx";

const CUT_OFF: Record<string, string> = {
  length: "The answer was cut off at the limit on its length.",
  content_filter: "The answer was cut off by the provider's content filter.",
  max_rounds: "The answer may be incomplete: it took as many steps as are allowed.",
};
const FORGOTTEN = "The model will not remember this exchange.";

interface Props {
  chat: OpenChat;
  bubble: AnswerBubble;
  busy: boolean;
  /** The agent of the answer above this one. */
  agentBefore?: string | undefined;
}

export const AnswerView = memo(function AnswerView({ chat, bubble, busy, agentBefore }: Props) {
  const { answer, firstAgent } = bubble;
  const { waiting, turnId } = answer;
  const live = answer.status === "live";
  return (
    <article className="answer" aria-label="Answer" data-status={answer.status}>
      {agentBefore && firstAgent && firstAgent !== agentBefore && <AgentMark agent={firstAgent} />}
      {answer.compaction && <CompactionMark {...answer.compaction} />}
      {answer.messagesLeftOut ? <TruncationMark messages={answer.messagesLeftOut} /> : null}
      <Sources chat={chat} bubble={bubble}>
        {answer.rounds.map((round, place) => {
          const growing = live && place === answer.rounds.length - 1;
          const card = <RoundCard round={round} number={place + 1} live={growing && !waiting} />;
          // What the model says in a round comes after its thought, but before its tools.
          return (
            // biome-ignore lint/suspicious/noArrayIndexKey: a round is known by its place
            <Fragment key={place}>
              {round.thought && card}
              {round.text && <Markdown text={round.text} growing={growing} />}
              {!round.thought && round.tools.length > 0 && card}
              <HandoffMark round={round} />
            </Fragment>
          );
        })}
      </Sources>
      {waiting && turnId && <Approvals turnId={turnId} expiresAt={waiting.expiresAt} />}
      {live ? (
        !waiting && <div className="working" />
      ) : (
        <>
          <Ending {...{ chat, bubble, busy }} />
          <NoteChanges {...{ chat, bubble }} />
          <AnswerFooter {...{ chat, bubble, busy }} />
        </>
      )}
    </article>
  );
});

/** Says why an answer is not a whole one, and offers another where it gave nothing to go on with. */
function Ending({ chat, bubble, busy }: Props) {
  const { id, answer, forgotten } = bubble;
  const regenerate = useRegenerate(chat, bubble);
  if (answer.status === "aborted") return <p className="stopped">Stopped. {forgotten && FORGOTTEN}</p>;

  const cutOff = CUT_OFF[answer.finishReason ?? ""];
  if (!answer.error && answerText(answer).trim()) return cutOff && <Notice>{cutOff}</Notice>;

  const reason = answer.error?.message ?? cutOff ?? "The model gave no answer.";
  const again = (
    <Button disabled={busy || !id} onClick={() => regenerate()}>
      Try again
    </Button>
  );
  return (
    <Notice problem action={again}>
      {forgotten ? `${reason} ${FORGOTTEN}` : reason}
    </Notice>
  );
}
