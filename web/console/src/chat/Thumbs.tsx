import type { Feedback } from "anabranch-client";
import { useState } from "react";
import { changed } from "../lib/queries.ts";
import { IconButton } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Form } from "../ui/Form.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { useUnsent } from "./drafts.ts";
import type { OpenChat } from "./OpenChat.ts";

const LONGEST_COMMENT = 4000;

/** Rates an answer. Pressing a thumb again takes the rating back, and a rating can have a comment. */
export function Thumbs({ chat, bubble: { id, answer } }: { chat: OpenChat; bubble: AnswerBubble }) {
  const [commenting, setCommenting] = useState(false);
  const { feedback: given } = answer;
  const give = async (feedback: Feedback | undefined) => {
    if (!id) return;
    const { rating = null, comment, share } = feedback ?? {};
    await chat.conversation.rate(id, rating, comment ?? undefined, { share, maxRetries: 1 });
    void changed("chats");
  };
  const thumb = (rating: Feedback["rating"]) => ({
    "aria-pressed": given?.rating === rating,
    disabled: !id,
    onClick: () => give(given?.rating === rating ? undefined : { ...given, rating }),
  });
  return (
    <>
      <IconButton icon="thumbUp" label="Good answer" {...thumb("up")} />
      <IconButton icon="thumbDown" label="Bad answer" {...thumb("down")} />
      {given && (
        <IconButton
          icon="comment"
          label={given.comment ? "Edit your comment" : "Add a comment"}
          onClick={() => setCommenting(true)}
        />
      )}
      {id && given && commenting && (
        <Comment id={id} given={given} onSave={give} onClose={() => setCommenting(false)} />
      )}
    </>
  );
}

interface CommentProps {
  id: string;
  given: Feedback;
  onSave: (feedback: Feedback) => Promise<void>;
  onClose: () => void;
}

function Comment({ id, given, onSave, onClose }: CommentProps) {
  const [comment = given.comment ?? "", setComment] = useUnsent<string>(`comment ${id}`);
  const [share, setShare] = useState(given.share ?? false);
  const save = async () => {
    await onSave({ rating: given.rating, comment: comment.trim(), share });
    setComment(undefined);
    onClose();
  };
  return (
    <Dialog
      shape="prompt"
      title={given.rating === "up" ? "What was good?" : "What was wrong?"}
      detail="Admins see your name, rating and comment."
      onClose={onClose}
    >
      <Form action="Save" onSubmit={save}>
        <textarea
          className="field"
          aria-label="Comment"
          dir="auto"
          rows={4}
          maxLength={LONGEST_COMMENT}
          value={comment}
          onChange={(event) => setComment(event.target.value)}
        />
        <label>
          <input type="checkbox" checked={share} onChange={({ target }) => setShare(target.checked)} /> Let
          admins read this chat up to this answer
        </label>
      </Form>
    </Dialog>
  );
}
