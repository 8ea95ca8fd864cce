import { type Chat, deleteChat, eraseChat, restoreChat, titleOf } from "../chat/chats.ts";
import { withQuery } from "../lib/api.ts";
import { chatChanges } from "../lib/changes.ts";
import { useList } from "../lib/load.ts";
import { chatAddress } from "../lib/route.ts";
import { useValue } from "../lib/value.ts";
import { IconButton } from "../ui/IconButton.tsx";
import { Notice } from "../ui/Notice.tsx";
import { attempt } from "../ui/Toasts.tsx";
import { drawerOpen } from "./PageHeader.tsx";

const DAY_MS = 86_400_000;

interface Props {
  query: string;
  inBin: boolean;
  openId: string | undefined;
}

export function ChatList({ query, inBin, openId }: Props) {
  const path = withQuery("/v1/chats", { q: query, deleted: inBin, limit: 50 });
  const { items, error, more } = useList<Chat>(path, useValue(chatChanges));
  const groups = Map.groupBy(items ?? [], (chat) => (inBin ? "Deleted in the last 30 days" : ageOf(chat)));
  const nothing = query
    ? "No chat matches."
    : inBin
      ? "The bin is empty."
      : "Your chats will be listed here.";
  return (
    <nav className="chat-list" aria-label={inBin ? "Deleted chats" : "Chats"}>
      {error && <Notice problem>{error.message}</Notice>}
      {items?.length === 0 && <p className="muted">{nothing}</p>}
      {[...groups].map(([heading, chats]) => (
        <section key={heading}>
          <h2>{heading}</h2>
          <ul>
            {chats.map((chat) =>
              inBin ? (
                <DeletedRow key={chat.id} chat={chat} />
              ) : (
                <Row key={chat.id} chat={chat} open={chat.id === openId} />
              ),
            )}
          </ul>
        </section>
      ))}
      {more && (
        <button type="button" className="button quiet" onClick={more}>
          Show more
        </button>
      )}
    </nav>
  );
}

function Row({ chat, open }: { chat: Chat; open: boolean }) {
  return (
    <li>
      <a
        className="clipped"
        href={chatAddress(chat.id)}
        aria-current={open ? "page" : undefined}
        onClick={() => drawerOpen.put(false)}
      >
        {titleOf(chat)}
      </a>
      <IconButton
        className="on-hover"
        icon="bin"
        label={`Delete ${titleOf(chat)}`}
        onClick={() => attempt(() => deleteChat(chat))}
      />
    </li>
  );
}

function DeletedRow({ chat }: { chat: Chat }) {
  const title = titleOf(chat);
  const erase = () => confirm(`Erase “${title}” for good?`) && attempt(() => eraseChat(chat));
  return (
    <li>
      <span className="clipped">{title}</span>
      <IconButton icon="undo" label={`Restore ${title}`} onClick={() => attempt(() => restoreChat(chat))} />
      <IconButton icon="close" label={`Erase ${title}`} onClick={erase} />
    </li>
  );
}

function ageOf(chat: Chat): string {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - Date.parse(chat.updated_at)) / DAY_MS);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  return days <= 7 ? "Last 7 days" : "Earlier";
}
