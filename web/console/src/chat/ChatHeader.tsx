import { useState } from "react";
import { PageHeader } from "../shell/PageHeader.tsx";
import { IconButton } from "../ui/IconButton.tsx";
import { isComposing } from "../ui/keys.ts";
import { attempt } from "../ui/Toasts.tsx";
import type { Bubble } from "./bubbles.ts";
import { type Chat, deleteChat, titleOf } from "./chats.ts";
import type { OpenChat } from "./OpenChat.ts";

interface Props {
  chat: OpenChat;
  details: Chat | undefined;
  /** Stands in for the title during a new chat's first turn. */
  firstBubble: Bubble | undefined;
}

export function ChatHeader({ chat, details, firstBubble }: Props) {
  const [renaming, setRenaming] = useState(false);
  if (!details) {
    const untitled = chat.id ? "Chat" : "New chat";
    return <PageHeader title={firstBubble?.kind === "question" ? firstBubble.text.slice(0, 60) : untitled} />;
  }

  const title = titleOf(details);
  const rename = (typed: string) => {
    setRenaming(false);
    if (typed.trim() && typed !== title) void attempt(() => chat.rename(typed.trim()));
  };
  return (
    <PageHeader title={title}>
      {renaming && (
        <input
          className="field rename"
          aria-label="Title"
          defaultValue={title}
          ref={selectAll}
          onBlur={(event) => rename(event.target.value)}
          onKeyDown={(event) => {
            if (isComposing(event)) return;
            if (event.key === "Escape") event.currentTarget.value = title;
            if (event.key === "Escape" || event.key === "Enter") event.currentTarget.blur();
          }}
        />
      )}
      <IconButton icon="edit" label="Rename this chat" onClick={() => setRenaming(true)} />
      <IconButton icon="bin" label="Delete this chat" onClick={() => attempt(() => deleteChat(details))} />
    </PageHeader>
  );
}

function selectAll(input: HTMLInputElement | null) {
  input?.select();
}
