import { Icon } from "../ui/Icon.tsx";
import { changeDraft, type Owner, useDraft } from "./drafts.ts";

const MEANING = "It neither reads nor makes memories, and your other chats do not find it.";

/** Makes a new chat private. One that has begun cannot change. */
export function PrivateSwitch({ chat }: { chat: Owner }) {
  const isPrivate = useDraft(chat).private ?? false;
  return (
    <div className="private-switch muted">
      <label>
        <input
          type="checkbox"
          checked={isPrivate}
          onChange={({ target }) => changeDraft(chat, { private: target.checked })}
        />{" "}
        Private chat
      </label>
      {isPrivate && <p>{MEANING} It is still stored and listed.</p>}
    </div>
  );
}

export function PrivateTag() {
  return (
    <span className="tag private-tag" title={MEANING}>
      <Icon name="shield" /> Private
    </span>
  );
}
