import { type Attachment, answerText, toolsUsed } from "anabranch-client";
import { memo } from "react";
import { useAccount } from "../lib/account.ts";
import { Button } from "../ui/Button.tsx";
import { Notice } from "../ui/Notice.tsx";
import { AnswerFooter, useRegenerate } from "./AnswerFooter.tsx";
import { Approvals } from "./Approvals.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { AgentMark, CompactionMark, TruncationMark } from "./Marks.tsx";
import { NoteChanges } from "./NoteChanges.tsx";
import type { OpenChat } from "./OpenChat.ts";
import { Remembered } from "./Remembered.tsx";
import { Rounds } from "./Rounds.tsx";
import { Sources } from "./Sources.tsx";
import { SubAgentCard } from "./SubAgentCard.tsx";

const CUT_OFF: Record<string, string> = {
  length: "The answer was cut off at the limit on its length.",
  content_filter: "The answer was cut off by the provider's content filter.",
  max_rounds: "The answer may be incomplete: it took as many steps as are allowed.",
};
const FORGOTTEN = "The model will not remember this exchange.";
const NOT_UNDONE = "What its tools did is not undone.";

interface Props {
  chat: OpenChat;
  bubble: AnswerBubble;
  busy: boolean;
  /** The agent of the answer above this one. */
  agentBefore?: string | undefined;
  /** The files of its question. */
  attachments?: Attachment[] | undefined;
}

export const AnswerView = memo(function AnswerView({ chat, bubble, busy, agentBefore, attachments }: Props) {
  const { answer } = bubble;
  const { waiting, turnId, firstAgent } = answer;
  const live = answer.status === "live";
  return (
    <article className="answer" aria-label="Answer" data-status={answer.status}>
      {agentBefore && firstAgent && firstAgent !== agentBefore && <AgentMark agent={firstAgent} />}
      {answer.compaction && <CompactionMark {...answer.compaction} />}
      {answer.messagesLeftOut ? <TruncationMark messages={answer.messagesLeftOut} /> : null}
      <UnseenPictures model={answer.model} attachments={attachments} />
      <Sources chat={chat} bubble={bubble}>
        <Rounds
          answer={answer}
          subAgent={(tool, id) => <SubAgentCard key={id} tool={tool} turnId={id} waiting={waiting} />}
        />
      </Sources>
      {waiting && turnId && <Approvals chat={chat} turnId={turnId} {...waiting} />}
      {live ? (
        !waiting && <div className="working" />
      ) : (
        <>
          <Ending {...{ chat, bubble, busy }} />
          <NoteChanges {...{ chat, bubble }} />
          <Remembered answer={answer} />
          <AnswerFooter {...{ chat, bubble, busy }} />
        </>
      )}
    </article>
  );
});

/** The gateway refuses a picture for such a model, but a handoff can still bring the two together. */
function UnseenPictures({
  model,
  attachments = [],
}: Pick<Props, "attachments"> & { model: string | undefined }) {
  const isBlind = useAccount().models.some(({ id, vision }) => id === model && !vision);
  const pictures = attachments.filter(({ media_type }) => media_type.startsWith("image/"));
  if (!isBlind || !pictures.length) return null;
  return (
    <Notice>
      The model {model} takes no images, so it did not see {pictures.map(({ name }) => name).join(", ")}.
    </Notice>
  );
}

/** Says why an answer is not a whole one, and offers another where it gave nothing to go on with. */
function Ending({ chat, bubble, busy }: Props) {
  const { id, answer } = bubble;
  const regenerate = useRegenerate(chat, bubble);
  const withAftermath = (reason: string) =>
    [
      reason,
      answer.forgotten && FORGOTTEN,
      answer.status !== "done" && toolsUsed(answer).length && NOT_UNDONE,
    ]
      .filter(Boolean)
      .join(" ");
  if (answer.status === "aborted") return <p className="stopped">{withAftermath("Stopped.")}</p>;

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
      {withAftermath(reason)}
    </Notice>
  );
}
