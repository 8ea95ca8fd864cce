import { type SyntheticEvent, useState } from "react";
import { ShareDialog } from "../shares/ShareDialog.tsx";
import { PageHeader } from "../shell/PageHeader.tsx";
import { Button, IconButton } from "../ui/Button.tsx";
import { isComposing } from "../ui/keys.ts";
import type { Bubble } from "./bubbles.ts";
import { type Chat, deleteChat, renameChat, titleOf } from "./chats.ts";
import { DeletedMessages } from "./DeletedMessages.tsx";
import type { OpenChat } from "./OpenChat.ts";
import { PrivateTag } from "./Privacy.tsx";

const LONGEST_TITLE = 500;

interface Props {
  chat: OpenChat;
  details: Chat | undefined;
  /** Stands in for the title during a new chat's first turn. */
  firstBubble: Bubble | undefined;
}

export function ChatHeader({ chat, details, firstBubble }: Props) {
  const [open, setOpen] = useState<"share" | "rename" | "deleted">();
  const close = () => setOpen(undefined);
  if (!details) {
    const untitled = chat.id ? "Chat" : "New chat";
    return <PageHeader title={firstBubble?.kind === "question" ? firstBubble.text.slice(0, 60) : untitled} />;
  }
  return (
    <PageHeader title={titleOf(details)}>
      {open === "rename" ? (
        <Rename chat={details} onClose={close} />
      ) : (
        <>
          {details.private && <PrivateTag />}
          <IconButton icon="share" label="Share this chat" onClick={() => setOpen("share")} />
          <IconButton icon="edit" label="Rename this chat" onClick={() => setOpen("rename")} />
          <IconButton icon="undo" label="Deleted messages" onClick={() => setOpen("deleted")} />
          <IconButton icon="bin" label="Delete this chat" onClick={() => deleteChat(details)} />
        </>
      )}
      {open === "share" && (
        <ShareDialog chatId={details.id} isLive={chat.snapshot().live !== null} onClose={close} />
      )}
      {open === "deleted" && <DeletedMessages chat={chat} onClose={close} />}
    </PageHeader>
  );
}

/** Stays open until the title is saved, so that a failure loses nothing and no second rename overtakes it. */
function Rename({ chat, onClose }: { chat: Chat; onClose: () => void }) {
  const [title, setTitle] = useState(titleOf(chat));
  const save = async () => {
    if (title.trim() !== titleOf(chat)) await renameChat(chat, title.trim());
    onClose();
  };
  // Enter presses the form's button, which does the saving.
  return (
    <form className="rename" onSubmit={(event: SyntheticEvent) => event.preventDefault()}>
      <input
        className="field"
        aria-label="Title"
        maxLength={LONGEST_TITLE}
        value={title}
        ref={selectAll}
        onChange={(event) => setTitle(event.target.value)}
        onKeyDown={(event) => event.key === "Escape" && !isComposing(event) && onClose()}
      />
      <Button type="submit" className="button primary" disabled={!title.trim()} onClick={save}>
        Save
      </Button>
      <IconButton icon="close" label="Cancel" onClick={onClose} />
    </form>
  );
}

function selectAll(input: HTMLInputElement | null) {
  input?.select();
}
