import { type Answer, answerText } from "anabranch-client";
import { useId } from "react";
import { useAccount, useModel } from "../lib/account.ts";
import { count, money } from "../lib/format.ts";
import { CopyButton } from "../ui/CopyButton.tsx";
import { IconButton } from "../ui/IconButton.tsx";
import { attempt } from "../ui/Toasts.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { focusComposer } from "./MessageInput.tsx";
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
  const chosen = useModel();
  const menuId = useId();
  const disabled = busy || !id;
  const regenerate = (model?: string) => {
    // This footer is about to go, and would take the keyboard's focus with it.
    focusComposer();
    if (id) chat.regenerate(id, model);
  };
  return (
    <footer>
      <div className="actions">
        <VersionArrows chat={chat} bubble={bubble} busy={busy} />
        <CopyButton text={answerText(answer)} label="Copy the answer" />
        <IconButton
          icon="redo"
          label="Regenerate"
          disabled={disabled}
          onClick={() => regenerate(chosen?.id)}
        />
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
                <button
                  key={model.id}
                  type="button"
                  popoverTarget={menuId}
                  onClick={() => regenerate(model.id)}
                >
                  {model.id}
                </button>
              ))}
            </div>
          </>
        )}
        <IconButton
          icon="bin"
          label="Delete the answer"
          disabled={disabled}
          onClick={() => id && attempt(() => chat.delete(id))}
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
    rounds.length > 1 && count(rounds.length, "round"),
    calls && count(calls, "tool call"),
    usage?.total_tokens && `${usage.estimated ? "about " : ""}${count(usage.total_tokens, "token")}`,
    usage?.cost && `cost ${money(usage.cost)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}
