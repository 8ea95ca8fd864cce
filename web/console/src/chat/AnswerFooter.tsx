import { type Answer, answerText, toolsUsed } from "anabranch-client";
import { useId } from "react";
import { useAccount } from "../lib/account.ts";
import { count, money } from "../lib/format.ts";
import { Button, IconButton } from "../ui/Button.tsx";
import { CopyButton } from "../ui/CopyButton.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { choicesFor, modelsOf } from "./choices.ts";
import type { OpenChat } from "./OpenChat.ts";
import { Thumbs } from "./Thumbs.tsx";
import { VersionArrows } from "./VersionArrows.tsx";

export function AnswerFooter({
  chat,
  bubble,
  busy,
}: {
  chat: OpenChat;
  bubble: AnswerBubble;
  busy: boolean;
}) {
  const { id, answer } = bubble;
  const account = useAccount();
  const models = chat.embeddedAgent ? [] : modelsOf(account, answer.firstAgent);
  const regenerate = useRegenerate(chat, bubble);
  const menuId = useId();
  const disabled = busy || !id;
  return (
    <footer>
      <div className="actions">
        <VersionArrows chat={chat} bubble={bubble} busy={busy} />
        <CopyButton text={answerText(answer)} label="Copy the answer" />
        <Thumbs chat={chat} bubble={bubble} />
        <IconButton icon="redo" label="Regenerate" disabled={disabled} onClick={() => regenerate()} />
        {models.length > 1 && (
          <>
            <IconButton
              className="narrow"
              icon="down"
              label="Regenerate with…"
              disabled={disabled}
              popoverTarget={menuId}
            />
            <div id={menuId} popover="auto" className="menu">
              <p className="muted">Regenerate with</p>
              {models.map((model) => (
                <Button
                  key={model}
                  className="menu-item"
                  popoverTarget={menuId}
                  onClick={() => regenerate(model)}
                >
                  {model}
                </Button>
              ))}
            </div>
          </>
        )}
        <IconButton
          icon="bin"
          label="Delete the answer"
          disabled={disabled}
          onClick={() => id && chat.delete(id)}
        />
      </div>
      <p className="tally">{tally(answer, account.agents.length > 1 || Boolean(chat.embeddedAgent))}</p>
    </footer>
  );
}

/**
 * Answers again with the agent that began the answer, or with the one that the user has since picked.
 * A `model` is one of the first agent's, so that agent goes with it.
 */
export function useRegenerate(chat: OpenChat, { id, answer: { firstAgent } }: AnswerBubble) {
  const account = useAccount();
  return (model?: string) => {
    const choices = choicesFor(account, model ? firstAgent : (chat.snapshot().pickedAgent ?? firstAgent));
    if (id) chat.regenerate(id, { ...choices, model: model ?? choices.model });
  };
}

function tally(answer: Answer, withAgent: boolean): string {
  const { agent, agentVersion, model, rounds, usage } = answer;
  const calls = toolsUsed(answer).length;
  const notRun = rounds.flatMap((round) => round.tools).length - calls;
  const parts = [
    withAgent && agent && (agentVersion ? `${agent} v${agentVersion}` : agent),
    model,
    rounds.length > 1 && count(rounds.length, "step"),
    calls && `${count(calls, "tool")} used`,
    notRun && `${count(notRun, "tool")} not run`,
    usage?.total_tokens && `${usage.estimated ? "about " : ""}${count(usage.total_tokens, "token")}`,
    usage?.cost && `cost ${money(usage.cost)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}
