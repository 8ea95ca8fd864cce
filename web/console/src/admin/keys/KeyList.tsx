import type { Reply } from "anabranch-client";
import { send, withQuery } from "../../lib/api.ts";
import { moment } from "../../lib/format.ts";
import { changed, useList } from "../../lib/queries.ts";
import { apiKey } from "../../lib/session.ts";
import { Button } from "../../ui/Button.tsx";
import { Listed, RowText } from "../../ui/Listed.tsx";
import { confirmed } from "../../ui/Prompts.tsx";
import { toast } from "../../ui/toast.ts";
import { useOrg, useUserName } from "../org.ts";
import type { UserId } from "../people/users.ts";

type Key = Reply<"ApiKey">;

/** One user's keys, or everyone's. */
export function KeyList({ user }: { user?: UserId }) {
  const org = useOrg();
  const nameOf = useUserName();
  const list = useList<Key>("people", withQuery("/v1/keys", { org: user ? user.org : org, user: user?.id }));
  // Without an organisation the operator gets the keys of all who have this name.
  const data = list.data?.filter((key) => !user || key.org === user.org);
  return (
    <Listed label="Keys" list={{ ...list, data } as typeof list} nothing="There are no keys.">
      {(key) => {
        const { id, name, admin, created_at, expires_at } = key;
        const hasEnded = expires_at !== null && new Date(expires_at) <= new Date();
        const ends = expires_at && `${hasEnded ? "ended" : "ends"} ${moment(expires_at)}`;
        return (
          <li key={id}>
            <RowText facts={[id, `made ${moment(created_at)}`, ends]}>
              <strong>{[nameOf(key.user, key.org), name].filter(Boolean).join(": ")}</strong>{" "}
              {admin && <span className="tag">{key.org ? "admin" : "operator"}</span>}{" "}
              {hasEnded && <span className="tag failed">expired</span>}{" "}
              {isInUse(key) && <span className="tag done">this browser</span>}
            </RowText>
            <Button aria-label={`Revoke ${id}`} onClick={() => revoke(key)}>
              Revoke
            </Button>
          </li>
        );
      }}
    </Listed>
  );
}

// A key begins with its id.
const isInUse = ({ id }: Key) => Boolean(apiKey.current?.startsWith(id));

async function revoke(key: Key): Promise<void> {
  const effect = isInUse(key)
    ? "You are signed in with it, and will be signed out."
    : "It stops working at once.";
  if (!(await confirmed(`Revoke this key of ${key.user}?`, `${effect} This cannot be undone.`, "Revoke")))
    return;
  await send("DELETE", withQuery(`/v1/keys/${key.id}`, { org: key.org }));
  toast("That key no longer works.");
  await changed("people");
}
