import { count } from "../lib/format.ts";
import { changed } from "../lib/queries.ts";
import { Button } from "../ui/Button.tsx";
import { Icon } from "../ui/Icon.tsx";
import { toast } from "../ui/toast.ts";
import type { AnswerBubble } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";

const MOST_NAMED = 8;

/** The notes that an answer has changed and no undo has restored, with the button that does. */
export function NoteChanges({ chat, bubble }: { chat: OpenChat; bubble: AnswerBubble }) {
  const { id } = bubble;
  const { changedNotes = [] } = bubble.answer;
  if (!id || !changedNotes.length) return null;

  const undo = async () => {
    const { restored: undone, deleted, skipped, memories } = await chat.conversation.undo(id);
    const restored = undone.filter((path) => !deleted.includes(path));
    const outcome = [
      restored.length && `Restored ${listed(restored)}.`,
      deleted.length && `Deleted ${listed(deleted)}, which this answer had created.`,
      skipped.length && `Not undone, because of a later change: ${listed(skipped)}.`,
      memories && "Its changes to memories are undone too.",
    ];
    toast(outcome.filter(Boolean).join(" ") || "These changes were undone already.");
    await Promise.all([changed("notes"), changed("chats")]);
  };
  return (
    <div className="note-changes">
      <Icon name="edit" />
      <p className="row-text">
        Changed {count(changedNotes.length, "note")}: <span className="muted">{listed(changedNotes)}</span>
      </p>
      <Button aria-label="Undo the changes to notes" onClick={undo}>
        Undo
      </Button>
    </div>
  );
}

function listed(paths: string[]): string {
  const more = paths.length - MOST_NAMED;
  return paths.slice(0, MOST_NAMED).join(", ") + (more > 0 ? ` and ${more} more` : "");
}
