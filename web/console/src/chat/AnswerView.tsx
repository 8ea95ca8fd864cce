import { answerSources, type Compaction } from "anabranch-client";
import { Fragment, memo } from "react";
import { count, number } from "../lib/format.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Notice } from "../ui/Notice.tsx";
import { AnswerFooter } from "./AnswerFooter.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";
import { RoundCard } from "./RoundCard.tsx";
import { SourceList, SourcesProvider } from "./Sources.tsx";

const CUT_OFF: Record<string, string> = {
  length: "The answer was cut off at the limit on its length.",
  content_filter: "The answer was cut off by the provider's content filter.",
  max_rounds: "The answer may be incomplete: it reached the limit on rounds of tools.",
};

interface Props {
  chat: OpenChat;
  bubble: AnswerBubble;
  busy: boolean;
  compaction: Compaction | undefined;
}

export const AnswerView = memo(function AnswerView({ chat, bubble, busy, compaction }: Props) {
  const { answer, forgotten } = bubble;
  const live = answer.status === "live";
  const cutOff = CUT_OFF[answer.finishReason ?? ""];
  return (
    <article className="answer" aria-label="Answer" data-status={answer.status}>
      {compaction && (
        <p className="compaction">
          <Icon name="memory" />
          Memory compacted: {count(compaction.messages, "earlier message")} summarised,{" "}
          {number(compaction.tokens_before)} → {number(compaction.tokens_after)} tokens
        </p>
      )}
      <SourcesProvider sources={answerSources(answer)}>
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
        {!live && <SourceList />}
      </SourcesProvider>
      {cutOff && <Notice>{cutOff}</Notice>}
      {answer.error && <Notice problem>{answer.error.message}</Notice>}
      {answer.status === "aborted" && (
        <p className="stopped">
          {forgotten ? "Stopped. The model will not remember this exchange." : "Stopped."}
        </p>
      )}
      {live ? <div className="working" /> : <AnswerFooter chat={chat} bubble={bubble} busy={busy} />}
    </article>
  );
});
