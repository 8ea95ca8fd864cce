import type { QueuedMessage } from "anabranch-client";
import { IconButton } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import type { OpenChat } from "./OpenChat.ts";

export function QueuedQuestions({ chat, queued }: { chat: OpenChat; queued: QueuedMessage[] }) {
  if (!queued.length) return null;
  const held = queued.filter(({ turnId }) => turnId);
  return (
    <ul className="card rows queued" aria-label="Queued messages">
      {held.map(({ id, content, attachments = [] }) => {
        const text = [content, ...attachments.map(({ name }) => name)].filter(Boolean).join(" · ");
        return (
          <li key={id}>
            <Icon name="clock" />
            <span className="clipped row-text" dir="auto">
              {text}
            </span>
            <span className="tag">queued</span>
            <IconButton icon="close" label="Take back" onClick={() => chat.conversation.cancelQueued(id)} />
          </li>
        );
      })}
      {held.length < queued.length && (
        <li className="muted">
          <span className="spinner" /> Queueing…
        </li>
      )}
    </ul>
  );
}
