import { memo } from "react";
import { AttachmentList } from "../attachments/AttachmentList.tsx";
import { useAccount } from "../lib/account.ts";
import { Button, IconButton } from "../ui/Button.tsx";
import { CopyButton } from "../ui/CopyButton.tsx";
import type { QuestionBubble } from "./bubbles.ts";
import { choicesFor } from "./choices.ts";
import { isBlank, type Question, useUnsent } from "./drafts.ts";
import { MessageInput } from "./MessageInput.tsx";
import type { OpenChat } from "./OpenChat.ts";
import { VersionArrows } from "./VersionArrows.tsx";

interface Props {
  chat: OpenChat;
  bubble: QuestionBubble;
  busy: boolean;
}

export const QuestionView = memo(function QuestionView({ chat, bubble, busy }: Props) {
  const { id, text, attachments } = bubble;
  const [draft, setDraft] = useUnsent<Question>(`edit ${id}`);
  if (id && draft) return <Editor {...{ chat, id, busy, draft, setDraft }} />;

  const disabled = busy || !id;
  return (
    <article className="question" aria-label="Question">
      <AttachmentList attachments={attachments} />
      {text && <p dir="auto">{text}</p>}
      <div className="actions">
        <div className="actions on-hover">
          <CopyButton text={text} label="Copy the question" />
          <IconButton
            icon="edit"
            label="Edit"
            disabled={disabled}
            onClick={() => setDraft({ text, attachments })}
          />
          <IconButton
            icon="bin"
            label="Delete the question"
            disabled={disabled}
            onClick={() => id && chat.delete(id)}
          />
        </div>
        <VersionArrows chat={chat} bubble={bubble} busy={busy} />
      </div>
    </article>
  );
});

interface EditorProps {
  chat: OpenChat;
  id: string;
  busy: boolean;
  draft: Question;
  setDraft: (draft: Question | undefined) => void;
}

function Editor({ chat, id, busy, draft, setDraft }: EditorProps) {
  const onClose = () => setDraft(undefined);
  const account = useAccount();
  const canSend = !busy && !isBlank(draft);
  const submit = () => {
    if (!canSend) return;
    onClose();
    chat.edit(id, draft, choicesFor(account, chat.agentForEdit(id)));
  };
  return (
    <div className="editor">
      <AttachmentList
        attachments={draft.attachments}
        onChange={(attachments) => setDraft({ ...draft, attachments })}
      />
      <MessageInput
        label="Edited question"
        value={draft.text}
        onChange={(text) => setDraft({ ...draft, text })}
        onSubmit={submit}
        onEscape={onClose}
      />
      <div className="editor-tools">
        <span className="muted">The old version and its answers are kept.</span>
        <Button className="button quiet" onClick={onClose}>
          Cancel
        </Button>
        <Button className="button primary" disabled={!canSend} onClick={submit}>
          Ask again
        </Button>
      </div>
    </div>
  );
}
