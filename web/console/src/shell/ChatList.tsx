import { type Chat, deleteChat, titleOf } from "../chat/chats.ts";
import { withQuery } from "../lib/api.ts";
import { useList } from "../lib/queries.ts";
import { chatAddress } from "../lib/route.ts";
import { IconButton } from "../ui/Button.tsx";
import { moveByRows } from "../ui/keys.ts";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { closeDrawer } from "./PageHeader.tsx";

const DAY_MS = 86_400_000;

export function ChatList({ query, openId }: { query: string; openId: string | undefined }) {
  const list = useList<Chat>("chats", withQuery("/v1/chats", { q: query, limit: 50 }));
  const nothing = query ? "No chat matches." : "Your chats will be listed here.";
  return (
    <>
      <nav
        className="chat-list"
        aria-label="Chats"
        tabIndex={-1}
        onKeyDown={(event) => moveByRows(event, "li")}
      >
        <Loaded query={list}>
          {(chats) =>
            chats.length ? <Rows chats={chats} openId={openId} /> : <p className="muted">{nothing}</p>
          }
        </Loaded>
        <ShowMore list={list} />
      </nav>
      <p className="key-hint">↑ ↓ move between chats</p>
    </>
  );
}

function Rows({ chats, openId }: { chats: Chat[]; openId: string | undefined }) {
  return [...Map.groupBy(chats, ageOf)].map(([heading, ofAge]) => (
    <section key={heading}>
      <h2>{heading}</h2>
      <ul>
        {ofAge.map((chat) => (
          <li key={chat.id}>
            <a
              className="clipped"
              href={chatAddress(chat.id)}
              aria-current={chat.id === openId ? "page" : undefined}
              onClick={closeDrawer}
            >
              {titleOf(chat)}
            </a>
            <IconButton
              className="on-hover"
              icon="bin"
              label={`Delete ${titleOf(chat)}`}
              onClick={() => deleteChat(chat)}
            />
          </li>
        ))}
      </ul>
    </section>
  ));
}

function ageOf(chat: Chat): string {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - Date.parse(chat.updated_at)) / DAY_MS);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  return days <= 7 ? "Last 7 days" : "Earlier";
}
