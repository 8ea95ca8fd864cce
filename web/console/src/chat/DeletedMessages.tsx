import type { StoredMessage } from "anabranch-client";
import { moment } from "../lib/format.ts";
import { useList } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import type { OpenChat } from "./OpenChat.ts";

const MOST_SHOWN = 300;

export function DeletedMessages({ chat, onClose }: { chat: OpenChat; onClose: () => void }) {
  const list = useList<StoredMessage>("chats", `/v1/chats/${chat.id}/deleted-messages`);
  const restore = async (id: string) => {
    await chat.restore(id);
    onClose();
  };
  return (
    <Dialog title="Deleted messages" detail="Each comes back with all that followed it." onClose={onClose}>
      <Loaded query={list}>
        {(messages) =>
          messages.length ? (
            <ul className="card rows">
              {messages.map(({ id, role, content, deleted_at }) => (
                <li key={id}>
                  <div className="row-text">
                    <p className="muted">
                      {role === "user" ? "Question" : "Answer"}, deleted {deleted_at && moment(deleted_at)}
                    </p>
                    <p dir="auto">
                      {content.length > MOST_SHOWN ? `${content.slice(0, MOST_SHOWN)}…` : content}
                      {!content && "It begins with the use of a tool, or has no text."}
                    </p>
                  </div>
                  <Button onClick={() => restore(id)}>Restore</Button>
                </li>
              ))}
            </ul>
          ) : (
            <p className="card nothing">Nothing in this chat is deleted.</p>
          )
        }
      </Loaded>
      <ShowMore list={list} />
    </Dialog>
  );
}
