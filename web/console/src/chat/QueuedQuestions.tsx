import { useValue } from "../lib/value.ts";
import { IconButton } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { type HeldTurn, takeBack, unconfirmed } from "./queue.ts";

export function QueuedQuestions({ chatId, held }: { chatId: string; held: HeldTurn[] }) {
  const isSending = useValue(unconfirmed).some((each) => each.chatId === chatId);
  if (!held.length && !isSending) return null;
  return (
    <ul className="card rows queued" aria-label="Queued messages">
      {held.map((turn) => {
        const text = [turn.message, ...turn.attachments.map(({ name }) => name)].filter(Boolean).join(" · ");
        return (
          <li key={turn.id}>
            <Icon name="clock" />
            <span className="clipped row-text" dir="auto">
              {text}
            </span>
            <span className="tag">queued</span>
            <IconButton icon="close" label="Take back" onClick={() => takeBack(chatId, turn)} />
          </li>
        );
      })}
      {isSending && (
        <li className="muted">
          <span className="spinner" /> Queueing…
        </li>
      )}
    </ul>
  );
}
