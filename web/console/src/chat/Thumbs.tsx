import { type Feedback, setFeedback } from "anabranch-client";
import { useState } from "react";
import { connection } from "../lib/api.ts";
import { changed } from "../lib/queries.ts";
import { IconButton } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Form } from "../ui/Form.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import type { OpenChat } from "./OpenChat.ts";

const LONGEST_COMMENT = 4000;

/** Rates an answer. Pressing a thumb again takes the rating back, and a rating can have a comment. */
export function Thumbs({ chat, bubble: { id, answer } }: { chat: OpenChat; bubble: AnswerBubble }) {
  const [commenting, setCommenting] = useState(false);
  const { messageId, feedback: given } = answer;
  const give = async (feedback: Feedback | undefined) => {
    if (!id || !messageId) return;
    await setFeedback({ ...connection, maxRetries: 1 }, messageId, feedback ?? null);
    chat.amend(id, (now) => ({ ...now, answer: { ...now.answer, feedback } }));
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
      {given && commenting && <Comment given={given} onSave={give} onClose={() => setCommenting(false)} />}
    </>
  );
}

interface CommentProps {
  given: Feedback;
  onSave: (feedback: Feedback) => Promise<void>;
  onClose: () => void;
}

function Comment({ given, onSave, onClose }: CommentProps) {
  const [comment, setComment] = useState(given.comment ?? "");
  const [share, setShare] = useState(given.share ?? false);
  const save = () => onSave({ rating: given.rating, comment: comment.trim(), share }).then(onClose);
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
