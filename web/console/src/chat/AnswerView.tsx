import { answerText, type Compaction } from "anabranch-client";
import { Fragment, memo } from "react";
import { count, number } from "../lib/format.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Notice } from "../ui/Notice.tsx";
import { AnswerFooter } from "./AnswerFooter.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { useChoices } from "./choices.ts";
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
}

export const AnswerView = memo(function AnswerView({ chat, bubble, busy }: Props) {
  const { answer } = bubble;
  const live = answer.status === "live";
  return (
    <article className="answer" aria-label="Answer" data-status={answer.status}>
      {answer.compaction && <CompactionMark compaction={answer.compaction} />}
      <Sources chat={chat} bubble={bubble}>
        {answer.rounds.map((round, place) => {
          const growing = live && place === answer.rounds.length - 1;
          const card = <RoundCard round={round} number={place + 1} live={growing} />;
          // What the model says in a round comes after its thought, but before its tools.
          return (
            // biome-ignore lint/suspicious/noArrayIndexKey: a round is known by its place
            <Fragment key={place}>
              {round.thought && card}
              {round.text && <Markdown text={round.text} growing={growing} />}
              {!round.thought && round.tools.length > 0 && card}
            </Fragment>
          );
        })}
      </Sources>
      {live ? (
        <div className="working" />
      ) : (
        <>
          <Ending {...{ chat, bubble, busy }} />
          <AnswerFooter {...{ chat, bubble, busy }} />
        </>
      )}
    </article>
  );
});

function CompactionMark({
  compaction: { messages, tokens_before, tokens_after },
}: {
  compaction: Compaction;
}) {
  return (
    <p className="compaction" title={`From ${number(tokens_before)} tokens to ${number(tokens_after)}`}>
      <Icon name="memory" />
      To make room, the model now has a summary of {count(messages, "earlier message")}
    </p>
  );
}

/** Says why an answer is not a whole one, and offers another where it gave nothing to go on with. */
function Ending({ chat, bubble: { id, answer, forgotten }, busy }: Props) {
  const choices = useChoices();
  if (answer.status === "aborted") return <p className="stopped">Stopped. {forgotten && FORGOTTEN}</p>;

  const cutOff = CUT_OFF[answer.finishReason ?? ""];
  if (!answer.error && answerText(answer).trim()) return cutOff && <Notice>{cutOff}</Notice>;

  const reason = answer.error?.message ?? cutOff ?? "The model gave no answer.";
  const again = (
    <Button disabled={busy || !id} onClick={() => id && chat.regenerate(id, choices)}>
      Try again
    </Button>
  );
  return (
    <Notice problem action={again}>
      {forgotten ? `${reason} ${FORGOTTEN}` : reason}
    </Notice>
  );
}
