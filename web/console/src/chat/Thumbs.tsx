import type { Feedback, Reply } from "anabranch-client";
import { useState } from "react";
import { changed, useGet } from "../lib/queries.ts";
import { IconButton } from "../ui/Button.tsx";
import { Dialog } from "../ui/Dialog.tsx";
import { Form } from "../ui/Form.tsx";
import { Loaded } from "../ui/Loaded.tsx";
import { Notice } from "../ui/Notice.tsx";
import type { AnswerBubble } from "./bubbles.ts";
import { useUnsent } from "./drafts.ts";
import type { OpenChat } from "./OpenChat.ts";

const LONGEST_COMMENT = 4000;
const OPEN_TO_ADMINS = "Your organisation lets its admins read your chats, whether or not you rate them.";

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
  const me = useGet<Reply<"Me">>("account", "/v1/me");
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
        <Loaded query={me}>
          {({ support_access }) => (
            <>
              {support_access && <Notice>{OPEN_TO_ADMINS}</Notice>}
              {/* A consent outlasts the organisation's setting, so one that was given can still be withdrawn. */}
              {(!support_access || given.share) && (
                <label>
                  <input
                    type="checkbox"
                    checked={share}
                    onChange={({ target }) => setShare(target.checked)}
                  />{" "}
                  Let admins read this chat up to this answer
                </label>
              )}
            </>
          )}
        </Loaded>
      </Form>
    </Dialog>
  );
}
