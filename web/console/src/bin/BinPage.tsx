import { useState } from "react";
import { type Chat, eraseChats, restoreChat, titleOf } from "../chat/chats.ts";
import { getAll, withQuery } from "../lib/api.ts";
import { count, moment } from "../lib/format.ts";
import { useList } from "../lib/queries.ts";
import { chatAddress } from "../lib/route.ts";
import { useSettled } from "../lib/useSettled.ts";
import { Button } from "../ui/Button.tsx";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { confirmed } from "../ui/Prompts.tsx";
import { SearchField } from "../ui/SearchField.tsx";
import { toast } from "../ui/toast.ts";

const DELETED_CHATS = "/v1/chats?deleted=true";

export default function BinPage() {
  const [query, setQuery] = useState("");
  const search = useSettled(query.trim());
  const list = useList<Chat>("chats", withQuery(DELETED_CHATS, { q: search }));
  return (
    <>
      <p className="muted">
        Deleted chats wait here for a time, and are then erased. Deleted notes are under{" "}
        <a href="#/notes">Notes</a>, and deleted messages at the top of their chat.
      </p>
      <div className="toolbar">
        <SearchField label="Search the bin" value={query} onChange={setQuery} />
        <Button disabled={!list.data?.length || search !== ""} onClick={emptyBin}>
          Empty the bin
        </Button>
      </div>
      <Loaded query={list}>
        {(chats) =>
          chats.length ? (
            <ul className="card rows" aria-label="Deleted chats">
              {chats.map((chat) => (
                <Row key={chat.id} chat={chat} />
              ))}
            </ul>
          ) : (
            <p className="card nothing">{search ? "No deleted chat matches." : "The bin is empty."}</p>
          )
        }
      </Loaded>
      <ShowMore list={list} />
    </>
  );
}

function Row({ chat }: { chat: Chat }) {
  const title = titleOf(chat);
  const restore = async () => {
    await restoreChat(chat);
    toast(`Restored “${title}”.`, { label: "Open", run: () => location.assign(chatAddress(chat.id)) });
  };
  return (
    <li>
      <div className="row-text">
        <strong>{title}</strong>
        <p className="muted">Deleted {moment(chat.deleted_at ?? chat.updated_at)}</p>
      </div>
      <Button aria-label={`Restore ${title}`} onClick={restore}>
        Restore
      </Button>
      <Button
        className="button quiet"
        aria-label={`Erase ${title}`}
        onClick={() => erase([chat], `“${title}”`)}
      >
        Erase
      </Button>
    </li>
  );
}

async function emptyBin(): Promise<void> {
  const chats = await getAll<Chat>(DELETED_CHATS);
  await erase(chats, count(chats.length, "chat"));
}

async function erase(chats: Chat[], what: string): Promise<void> {
  if (await confirmed(`Erase ${what}?`, "This cannot be undone.", "Erase for good")) await eraseChats(chats);
}
