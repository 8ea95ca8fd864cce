import { type Answer, type Reply, toolsUsed } from "anabranch-client";
import { type Page, send } from "../lib/api.ts";
import { changed, useGet } from "../lib/queries.ts";
import { IconButton } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { toast } from "../ui/toast.ts";

/** The memories that an answer has made and that still count, each with the button that removes it. */
export function Remembered({ answer }: { answer: Answer }) {
  const { messageIds } = answer;
  const hasSome = toolsUsed(answer).some(({ name }) => name === "remember");
  return hasSome && messageIds && <Memories messageIds={messageIds} />;
}

function Memories({ messageIds }: { messageIds: string[] }) {
  // A memory comes and goes with its message, so it is loaded again with the chats.
  const memories = useGet<Page<Reply<"Memory">>>("chats", "/v1/memories");
  const remove = async (id: string) => {
    await send("DELETE", `/v1/memories/${id}`);
    toast("That memory is removed. This chat keeps its own text.");
    await changed("chats");
  };
  return (
    <Loaded query={memories}>
      {({ items }) =>
        items
          .filter(({ message_id }) => message_id && messageIds.includes(message_id))
          .map(({ id, text }) => (
            <div key={id} className="remembered">
              <Icon name="memory" />
              <p className="row-text">
                Remembered: <bdi className="muted">{text}</bdi>
              </p>
              <IconButton icon="bin" label={`Remove the memory: ${text}`} onClick={() => remove(id)} />
            </div>
          ))
      }
    </Loaded>
  );
}
