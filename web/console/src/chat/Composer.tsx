import type { ClipboardEvent } from "react";
import { AttachmentList } from "../attachments/AttachmentList.tsx";
import { Uploads } from "../attachments/Uploads.tsx";
import { attach, attachDropped, useUploads } from "../attachments/uploading.ts";
import { IconButton } from "../ui/Button.tsx";
import { FilePicker } from "../ui/FilePicker.tsx";
import { useDrop } from "../ui/useDrop.ts";
import type { TurnChoices } from "./choices.ts";
import { changeDraft, isBlank, NO_QUESTION, useDraft } from "./drafts.ts";
import { MemoryBar } from "./MemoryBar.tsx";
import { MessageInput } from "./MessageInput.tsx";
import type { OpenChat, OpenChatState } from "./OpenChat.ts";
import { Pickers } from "./Pickers.tsx";
import { QueuedQuestions } from "./QueuedQuestions.tsx";

interface Props {
  chat: OpenChat;
  state: OpenChatState;
  ready: boolean;
  choices: TurnChoices;
}

export function Composer({ chat, state, ready, choices }: Props) {
  const draft = useDraft(chat);
  const uploads = useUploads(chat);
  const dragging = useDrop((transfer) => attachDropped(chat, transfer));
  const live = state.live !== null;

  // A question can stand only behind a turn that the gateway has.
  const last = state.bubbles.at(-1);
  const isUnderWay = state.live === "streaming" && chat.conversation.snapshot().liveAnswer?.turnId;
  const isUploading = uploads.some(({ problem }) => !problem);
  const canSend = ready && !isBlank(draft) && !isUploading && (!live || Boolean(isUnderWay));

  const stop = () => chat.stop();
  // Escape is also pressed just to leave the input, which must not cancel what waits for the user.
  const stopUnlessWaiting = () => !(last?.kind === "answer" && last.answer.waiting) && stop();
  const submit = () => {
    if (!canSend) return;
    changeDraft(chat, NO_QUESTION);
    if (!chat.id) return chat.ask(draft, { ...choices, private: draft.private });
    if (!live && !state.queued.length) return chat.ask(draft, choices);
    if (chat.embeddedAgent) return chat.queue(draft, { agent: chat.embeddedAgent });
    // Unless the user has picked another, it goes to whoever has the chat when its time comes.
    const isPicked = state.pickedAgent || (last?.kind === "answer" && last.answer.model !== choices.model);
    const picked = { agent: choices.agent, switchAgent: Boolean(state.pickedAgent), model: choices.model };
    chat.queue(draft, isPicked ? picked : {});
  };
  const paste = (event: ClipboardEvent) => {
    const { files, types } = event.clipboardData;
    // An office program copies a picture of its text too, and the text is what is meant.
    if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
    event.preventDefault();
    attach(chat, [...files]);
  };

  return (
    <>
      <QueuedQuestions chat={chat} queued={state.queued} />
      <div className={dragging ? "composer dragging" : "composer"}>
        <AttachmentList
          attachments={draft.attachments}
          onChange={(attachments) => changeDraft(chat, { attachments })}
        />
        <Uploads uploads={uploads} />
        <MessageInput
          label="Message"
          value={draft.text}
          onChange={(text) => changeDraft(chat, { text })}
          onSubmit={submit}
          onEscape={stopUnlessWaiting}
          onPaste={paste}
        />
        <div className="composer-tools">
          <FilePicker multiple onPick={(files) => attach(chat, files)}>
            {(open) => <IconButton icon="attach" label="Attach files" onClick={open} />}
          </FilePicker>
          {chat.embeddedAgent ? <div className="pickers" /> : <Pickers chat={chat} choices={choices} />}
          {chat.id && !chat.embeddedAgent && <MemoryBar chatId={chat.id} model={choices.model} />}
          {live && !isBlank(draft) && (
            <IconButton
              className="send queue"
              icon="send"
              label="Queue"
              disabled={!canSend}
              onClick={submit}
            />
          )}
          <IconButton
            className="send"
            icon={live ? "stop" : "send"}
            label={live ? "Stop" : "Send"}
            disabled={!live && !canSend}
            onClick={live ? stop : submit}
          />
        </div>
      </div>
    </>
  );
}
