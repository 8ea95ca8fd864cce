import { type Answer, answerText } from "anabranch-client";
import { useId } from "react";
import { useAccount } from "../lib/account.ts";
import { count, money } from "../lib/format.ts";
import { Button, IconButton } from "../ui/Button.tsx";
import { CopyButton } from "../ui/CopyButton.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { useChoices } from "./choices.ts";
import type { OpenChat } from "./OpenChat.ts";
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
  const { models } = useAccount();
  const choices = useChoices();
  const menuId = useId();
  const disabled = busy || !id;
  const regenerate = (model = choices.model) => id && chat.regenerate(id, { ...choices, model });
  return (
    <footer>
      <div className="actions">
        <VersionArrows chat={chat} bubble={bubble} busy={busy} />
        <CopyButton text={answerText(answer)} label="Copy the answer" />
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
                  key={model.id}
                  className="menu-item"
                  popoverTarget={menuId}
                  onClick={() => regenerate(model.id)}
                >
                  {model.id}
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
      <p className="tally">{tally(answer)}</p>
    </footer>
  );
}

function tally({ model, rounds, usage }: Answer): string {
  const calls = rounds.reduce((sum, round) => sum + round.tools.length, 0);
  const parts = [
    model,
    rounds.length > 1 && count(rounds.length, "step"),
    calls && `${count(calls, "tool")} used`,
    usage?.total_tokens && `${usage.estimated ? "about " : ""}${count(usage.total_tokens, "token")}`,
    usage?.cost && `cost ${money(usage.cost)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}
